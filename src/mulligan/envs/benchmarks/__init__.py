"""Thin adapters over public benchmarks, each judged by the benchmark's own verifier."""
