"""3x3 maps of the plane for kernels, as row-major tuples. Pixel i spans [i, i + 1)."""

from fastdl._jit import subkernel

Matrix = tuple[float, float, float, float, float, float, float, float, float]

IDENTITY: Matrix = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@subkernel
def translation(x: float, y: float) -> Matrix:
    return (1.0, 0.0, x, 0.0, 1.0, y, 0.0, 0.0, 1.0)


@subkernel
def linear(a: float, b: float, c: float, d: float) -> Matrix:
    return (a, b, 0.0, c, d, 0.0, 0.0, 0.0, 1.0)


@subkernel
def product(a: Matrix, b: Matrix) -> Matrix:
    """`b`, then `a`."""
    return (
        a[0] * b[0] + a[1] * b[3] + a[2] * b[6],
        a[0] * b[1] + a[1] * b[4] + a[2] * b[7],
        a[0] * b[2] + a[1] * b[5] + a[2] * b[8],
        a[3] * b[0] + a[4] * b[3] + a[5] * b[6],
        a[3] * b[1] + a[4] * b[4] + a[5] * b[7],
        a[3] * b[2] + a[4] * b[5] + a[5] * b[8],
        a[6] * b[0] + a[7] * b[3] + a[8] * b[6],
        a[6] * b[1] + a[7] * b[4] + a[8] * b[7],
        a[6] * b[2] + a[7] * b[5] + a[8] * b[8],
    )


@subkernel
def inverse(m: Matrix) -> Matrix:
    """An affine map's inverse has a bottom row of exactly (0, 0, 1), which selects the faster kernels."""
    a, b, c, d, e, f, g, h, i = m
    corner = a * e - b * d
    det = g * (b * f - c * e) + h * (c * d - a * f) + i * corner
    return (
        (e * i - f * h) / det,
        (c * h - b * i) / det,
        (b * f - c * e) / det,
        (f * g - d * i) / det,
        (a * i - c * g) / det,
        (c * d - a * f) / det,
        (d * h - e * g) / det,
        (b * g - a * h) / det,
        corner / det,
    )


@subkernel
def mirror(width: int, height: int, across: bool, down: bool) -> Matrix:
    x, y = 1.0 if across else 0.0, 1.0 if down else 0.0
    return (1.0 - 2.0 * x, 0.0, x * width, 0.0, 1.0 - 2.0 * y, y * height, 0.0, 0.0, 1.0)
