"""Writes OpenCL C for a group of fused layers."""
