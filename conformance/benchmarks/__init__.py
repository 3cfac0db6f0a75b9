"""Reading, making and publishing benchmarks."""
