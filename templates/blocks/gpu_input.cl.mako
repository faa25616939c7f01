## How a GPU's GEMM over packed weights reads its input, from global or local memory. Given: the
## names of unpacking.cl.mako.
<%! from gpuacc.backends.opencl.compiler.families.blocks.problem import Pointer %>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>

## Returns the type of the input's elements in the loops, and in local memory.
<%def name="element()"><%
    return "int" if p.roundings else "half" if p.halves else "float"
%></%def>

## Returns C for four elements of the input, from `place` of a `pointer` to `space`.
<%def name="four(pointer, place, space='__global', kind=None)"><%
    dtype = k.storage(k.inputs[0])
    if space == "__global" and (kind or element()) == "float":
        return c.load(dtype, pointer, place, 4, True)
    assert space == "__local" or p.roundings or dtype == np.float16
    return "*(%s const %s4 *)(%s + %s)" % (space, kind or element(), pointer, place)
%></%def>

## Returns the pointers to a slice of the rows from `first_row` in `input`. Quantized rows have one,
## `row`. Floats have an index `row{i}` for each, since the tile's last rows may be past the end.
<%def name="global_rows(first_row)"><%
    if p.roundings:
        band, row = ("%s(%s, %d)" % (name, first_row, p.band) for name in ("quotient", "modulo"))
        start = "input + (%s * SLICES + slice) * %d + %s" % (band, p.line, row)
        return [Pointer("__global const int *", "row", start, p.line)]
    start = "(min(%s + %d, M - 1) * SLICES + slice) * %d"
    return [Pointer("int ", "row%d" % i, start % (first_row, i, p.line), 0) for i in range(s.rows)]
%></%def>

## The same for rows in local memory, the first of which has its slice at `start`, and its next
## slice a `step` later.
<%def name="local_rows(start, step=0)"><%
    kind, names = "__local const %s *" % element(), c.names("row", s.rows)
    return [
        Pointer(kind, name, "%s + %d" % (start, i * p.line), step * bool(p.roundings))
        for i, name in enumerate(["row"] if p.roundings else names)
    ]
%></%def>

## Returns C for a pointer to `term` of the slice of row `i` of floats.
<%def name="row_at_term(i, space)"><%
    place, dtype = "row%d + term" % i, k.storage(k.inputs[0])
    if space == "__local":
        return place
    return unpacking.moved("__global const %s *" % c.stored(dtype), "input", place, dtype.itemsize)
%></%def>

## Declares `name{i}` as that `word` of each quantized row of the tile.
<%def name="word_of_rows(name, word, space)">
<% count = min(s.rows, 4) %>
% for i in range(s.rows):
<% vector, kind = "%srows%d" % (name, i // 4), c.stored(np.int32, count) %>
% if i % 4 == 0:
const ${kind} ${vector} = *(${space} const ${kind} *)(row + ${word} * ${p.band} + ${i});
% endif
const int ${name}${i} = ${c.lane(vector, i % 4, count)};
% endfor
</%def>
