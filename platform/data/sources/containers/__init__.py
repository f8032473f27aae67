"""Reads `.npz` and parquet files, which hold many images each."""
