"""Reads Android's conformance vectors, and picks a fixed sample of them."""

from gpuacc.frontends.nnapi.signatures import SIGNATURES
from tests.support.machine import samples
from tools.conformance.nnapi import read_cases

NEWER_THAN_THE_VECTORS = {"BATCH_MATMUL", "MIRROR_PAD", "PACK", "REVERSE"}


FILES = sorted({*SIGNATURES, "NETWORKS"} - NEWER_THAN_THE_VECTORS)


def cases_of(name):
    return read_cases(samples("nnapi") / f"{name}.jsonl.gz")


def features(case):
    """The types of its tensors, and the variations that take another way through a converter."""
    types = {operand["type"] for operand in case.described["operands"]}
    variations = {"nchw", "tensors_as_inputs", "omitted_input"} & set(case.described["tags"])
    return {kind for kind in types if kind.startswith("TENSOR")} | variations


def sample(name):
    """Few cases that have every feature between them, and at least one for each backend."""
    every = cases_of(name)
    cases = [c for c in every if {"zero_sized", "large"}.isdisjoint(c.described["tags"])]
    cases = cases or every[:1]
    chosen, missing = [], set().union(*map(features, cases))
    while missing:
        chosen.append(max(cases, key=lambda case: len(features(case) & missing)))
        missing -= features(chosen[-1])
    return chosen if len(chosen) > 1 else chosen * 2
