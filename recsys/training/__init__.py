"""Model definitions, and the training loop for networks with its batches and CUDA graph."""
