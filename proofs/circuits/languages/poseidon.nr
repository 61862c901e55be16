// Gives the Poseidon hash of T - 1 inputs, with 8 full rounds around P partial ones: that of
// circomlib's Poseidon(T - 1). It has no hint, so the inputs allow one result.
fn poseidon<let T: u32, let P: u32>(
    constants: [Field; (8 + P) * T],
    matrix: [Field; T * T],
    inputs: [Field; T - 1],
) -> Field {
    let mut state = [0; T];
    for i in 1..T {
        state[i] = inputs[i - 1];
    }
    for round in 0..8 + P {
        let mut raised = [0; T];
        for i in 0..T {
            raised[i] = state[i] + constants[T * round + i];
            if (i == 0) | (round < 4) | (round >= 4 + P) {
                let square = raised[i] * raised[i];
                raised[i] *= square * square;
            }
        }
        for i in 0..T {
            state[i] = 0;
            for j in 0..T {
                state[i] += matrix[T * i + j] * raised[j];
            }
        }
    }
    state[0]
}
