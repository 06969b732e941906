from scipy import special

from tests.samples import Sample, between, complexes, ints, positive, real


def row(name, functions, *args, **options):
    ufuncs = [getattr(special, function) for function in functions.split()]
    return Sample(name, lambda *xs: [ufunc(*xs) for ufunc in ufuncs], *args, **options)


SAMPLES = [
    row("gaussian", "erf erfc ndtr log_ndtr", real("n", "m"), empty=True),
    row("gaussian-tail", "log_ndtr", between(-12, -4, "n")),
    row("complex", "erf erfc ndtr log_ndtr", complexes("n"), single=False),
    row("logistic", "expit log_expit", real("n")),
    row("of-probabilities", "erfinv ndtri logit entr", between(0.1, 0.9, "n")),
    row("gamma", "gammaln gamma digamma", between(0.3, 12, "n")),
    row("gamma-negative", "gammaln gamma digamma", between(-1.8, -1.2, "n")),
    row("of-two", "xlogy xlog1py betaln", positive("n"), between(0.5, 25, "m", 1)),
    row("of-integers", "gammaln erf", ints(1, 9, "n")),
    row("bessel", "i0 i1 i0e i1e", between(0.2, 3, "n")),
    row("bessel-tail", "i0e i1e", between(-60, -30, "n")),
    Sample("scalars", lambda x: (special.xlogy(2, x), special.betaln(x, 3.0)), positive()),
]
