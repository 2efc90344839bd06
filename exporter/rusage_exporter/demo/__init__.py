"""The whole system on loopback, with no scheduler and no root."""
