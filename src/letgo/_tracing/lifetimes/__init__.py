"""Records the lifetimes of PyTorch's buffers in this process."""
