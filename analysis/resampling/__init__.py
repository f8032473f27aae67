"""The jackknife and bootstrap over tables of predictions."""
