pragma circom 2.1.0;

include "layers.circom";

// Three inputs and two outputs in FP16x16. The weights are public; the input stays private.
component main {public [w, b]} = DenseRelu(3, 2, 16, 32);
