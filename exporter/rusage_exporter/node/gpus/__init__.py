"""The jobs' GPUs. Imported only on a machine that has their driver."""
