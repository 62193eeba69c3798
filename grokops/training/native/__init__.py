"""The native engine: the built-in Transformer's step, fused in C++."""
