"""The words that each language of circuits does not allow as names, or has a use for."""

_CIRCOM = """assert bus circom component custom custom_templates else extern_c for function if
include input log main output parallel pragma public return signal template var while"""
CIRCOM_KEYWORDS = frozenset(_CIRCOM.split())

# The templates and functions of circomlib 2.0.5.
_CIRCOMLIB = """AND AliasCheck Ark BabyAdd BabyCheck BabyDbl BabyPbk BigSigma BinSub BinSum
BitElementMulAny Bits2Num Bits2Num_strict Bits2Point Bits2Point_Strict Ch Ch_t CompConstant Decoder
EdDSAMiMCSpongeVerifier EdDSAMiMCVerifier EdDSAPoseidonVerifier EdDSAVerifier Edwards2Montgomery
EscalarMul EscalarMulAny EscalarMulFix EscalarMulW4Table EscalarMulWindow EscalarProduct
ForceEqualIfEnabled GreaterEqThan GreaterThan H IsEqual IsZero K LessEqThan LessThan Main Maj Maj_t
MiMC7 MiMCFeistel MiMCSponge Mix MixLast MixS Montgomery2Edwards MontgomeryAdd MontgomeryDouble
MultiAND MultiMiMC7 MultiMux1 MultiMux2 MultiMux3 MultiMux4 Multiplexer Multiplexor2 Mux1 Mux2 Mux3
Mux4 NAND NOR NOT Num2Bits Num2BitsNeg Num2Bits_strict OR POSEIDON_C POSEIDON_M POSEIDON_P
POSEIDON_S Pedersen Point2Bits Point2Bits_Strict Poseidon PoseidonEx RotR SMTHash1 SMTHash2
SMTLevIns SMTProcessor SMTProcessorLevel SMTProcessorSM SMTVerifier SMTVerifierLevel SMTVerifierSM
Segment SegmentMulAny SegmentMulFix ShR Sha256 Sha256_2 Sha256compression Sigma SigmaPlus Sign
SmallSigma Switcher T1 T2 Window4 WindowMulFix XOR Xor3 bsigma0 bsigma1 log2 nbits pointAdd rrot
sha256K sha256compression sqrt ssigma0 ssigma1"""
CIRCOMLIB_NAMES = frozenset(_CIRCOMLIB.split())

_NOIR = """as assert assert_eq bool break call_data comptime constrain constrained continue
contract crate dep else enum false fn for global if impl in let loop match mod mut pub quote return
return_data self str struct super trait true type unchecked unconstrained unsafe use where while"""
NOIR_KEYWORDS = frozenset(_NOIR.split())
NOIR_MODULES = frozenset(["lib", "main", "std"])
