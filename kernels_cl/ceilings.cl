// Kernels that find a device's ceilings. FLOATS is its vector type.

// Twelve independent chains of multiply-adds, so that none waits for the one before.
__kernel void arithmetic(__global FLOATS *output, const float factor, const int rounds)
{
    const FLOATS k = (FLOATS)(factor);
    const FLOATS one = (FLOATS)(1.0f);
    FLOATS a = (FLOATS)((float)get_global_id(0)), b = a + one, c = b + one, d = c + one;
    FLOATS e = d + one, f = e + one, g = f + one, h = g + one;
    FLOATS i = h + one, j = i + one, l = j + one, m = l + one;
    for (int turn = 0; turn < rounds; turn++) {
        a = a * k + one; b = b * k + one; c = c * k + one; d = d * k + one;
        e = e * k + one; f = f * k + one; g = g * k + one; h = h * k + one;
        i = i * k + one; j = j * k + one; l = l * k + one; m = m * k + one;
    }
    output[get_global_id(0)] = a + b + c + d + e + f + g + h + i + j + l + m;
}

__kernel void traffic(__global FLOATS *restrict output, __global const FLOATS *restrict input)
{
    output[get_global_id(0)] = input[get_global_id(0)];
}

__kernel void idle(__global int *output)
{
    *output = 0;
}
