pragma circom 2.1.0;

include "circomlib/circuits/bitify.circom";

// All templates work on signed mantissas with F fraction bits in a W-bit magnitude, and follow
// fixtensor's `floor` arithmetic.

// Holds only for finite mantissas: |value| <= 2^W - 2.
template InRange(W) {
    signal input value;
    var largest = 2 ** W - 2;
    _ <== Num2Bits(W + 1)(largest + value);
    _ <== Num2Bits(W + 1)(largest - value);
}

// Holds only if quotient = floor(numerator / 2^F). Without the bound on the remainder, a prover
// could hand in (quotient + 1, remainder - 2^F); without that on the quotient, any remainder.
template Rescale(F, W) {
    signal input numerator, quotient, remainder;
    numerator === quotient * 2 ** F + remainder;
    _ <== Num2Bits(F)(remainder);
    InRange(W)(quotient);
}

// The value must be known to be in range.
template Relu(W) {
    signal input value;
    signal output out;
    signal bits[W + 1] <== Num2Bits(W + 1)(value + 2 ** W);
    out <== bits[W] * value;
}

// y = Relu(x @ w + b). The prover supplies the quotient q and remainder r of each rescale.
template DenseRelu(N, M, F, W) {
    signal input x[N], w[N][M], b[M], q[M], r[M];
    signal output y[M];

    // Keeps every sum far below the prime, so that what holds in the field holds in the integers.
    assert(N < 2 ** 20 && F <= W && W <= 100);

    signal products[N][M];
    for (var i = 0; i < N; i++) {
        InRange(W)(x[i]);
    }
    for (var j = 0; j < M; j++) {
        InRange(W)(b[j]);
        var sum = b[j] * 2 ** F;
        for (var i = 0; i < N; i++) {
            InRange(W)(w[i][j]);
            products[i][j] <== x[i] * w[i][j];
            sum += products[i][j];
        }
        Rescale(F, W)(sum, q[j], r[j]);
        y[j] <== Relu(W)(q[j]);
    }
}
