"""The tables of docs/performance.md. `make bench` prints them all."""
