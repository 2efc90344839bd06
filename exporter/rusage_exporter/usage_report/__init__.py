"""What `jobs` and `report` ask for, and how they show it."""
