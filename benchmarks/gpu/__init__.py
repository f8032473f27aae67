"""`python benchmarks gpu`: correctness, published results and speed on a CUDA GPU."""
