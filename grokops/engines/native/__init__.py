"""The native engine: the built-in networks' steps, fused in C++."""
