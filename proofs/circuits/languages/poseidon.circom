// Gives the Poseidon hash of T - 1 inputs, with 8 full rounds around P partial ones: that of
// circomlib's Poseidon(T - 1). It has no hint. Each signal is a product of earlier ones, so the
// inputs allow one value of each.
template Poseidon(T, P, constants, matrix) {
    signal input inputs[T - 1];
    signal output hash;
    signal squares[8 * T + P], fourths[8 * T + P], fifths[8 * T + P];
    var state[T];
    for (var i = 1; i < T; i++) {
        state[i] = inputs[i - 1];
    }
    var k = 0;
    for (var round = 0; round < 8 + P; round++) {
        var raised[T];
        for (var i = 0; i < T; i++) {
            raised[i] = state[i] + constants[T * round + i];
            if (i == 0 || round < 4 || round >= 4 + P) {
                squares[k] <== raised[i] * raised[i];
                fourths[k] <== squares[k] * squares[k];
                fifths[k] <== fourths[k] * raised[i];
                raised[i] = fifths[k];
                k++;
            }
        }
        for (var i = 0; i < T; i++) {
            state[i] = 0;
            for (var j = 0; j < T; j++) {
                state[i] += matrix[T * i + j] * raised[j];
            }
        }
    }
    hash <== state[0];
}
