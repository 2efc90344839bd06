"""Every run of a period, or their sums, for `jobs` and `report`."""
