"""Speed beside other libraries: `make bench`. The figures are in docs/benchmarks.md."""
