// A stand-in for Orion: its module paths, its types, and just enough arithmetic to run a dense
// layer. The test fills in $T (the format), $t (its module), $mag and $one.
mod numbers {
    #[derive(Copy, Drop, Serde)]
    struct $T {
        mag: $mag,
        sign: bool
    }

    // Like Orion's, the product truncates its magnitude, and so can be -0.
    fn product(a: $T, b: $T) -> $T {
        let wide: u256 = a.mag.into() * b.mag.into() / $one;
        $T { mag: wide.try_into().unwrap(), sign: a.sign != b.sign }
    }

    fn sum(a: $T, b: $T) -> $T {
        if a.sign == b.sign {
            $T { mag: a.mag + b.mag, sign: a.sign }
        } else if a.mag > b.mag {
            $T { mag: a.mag - b.mag, sign: a.sign }
        } else {
            $T { mag: b.mag - a.mag, sign: b.sign }
        }
    }

    mod fixed_point {
        mod implementations {
            mod $t {
                mod core {
                    use orion::numbers::$T;
                }
            }
        }
    }
}

mod operators {
    mod tensor {
        use implementations::tensor_$t::{${T}Tensor, ${T}TensorMul};

        #[derive(Copy, Drop)]
        struct Tensor<T> {
            shape: Span<usize>,
            data: Span<T>
        }

        trait TensorTrait<T> {
            fn new(shape: Span<usize>, data: Span<T>) -> Tensor<T> {
                Tensor { shape, data }
            }
        }

        impl BoolTensor of TensorTrait<bool>;
        impl I32Tensor of TensorTrait<i32>;

        mod implementations {
            mod tensor_$t {
                use orion::numbers::{$T, product};
                use orion::operators::tensor::{Tensor, TensorTrait};

                impl ${T}Tensor of TensorTrait<$T>;

                impl ${T}TensorMul of Mul<Tensor<$T>> {
                    fn mul(lhs: Tensor<$T>, rhs: Tensor<$T>) -> Tensor<$T> {
                        let data = array![product(*lhs.data[0], *rhs.data[0])];
                        Tensor { shape: lhs.shape, data: data.span() }
                    }
                }
            }
        }
    }

    mod nn {
        use orion::operators::tensor::Tensor;

        trait NNTrait<T> {
            fn relu(tensor: @Tensor<T>) -> Tensor<T>;
            fn gemm(
                a: Tensor<T>,
                b: Tensor<T>,
                c: Option<Tensor<T>>,
                alpha: Option<T>,
                beta: Option<T>,
                trans_a: bool,
                trans_b: bool
            ) -> Tensor<T>;
        }

        mod implementations {
            mod nn_$t {
                use orion::numbers::{$T, product, sum};
                use orion::operators::nn::NNTrait;
                use orion::operators::tensor::Tensor;

                impl ${T}NN of NNTrait<$T> {
                    fn relu(tensor: @Tensor<$T>) -> Tensor<$T> {
                        let mut data = array![];
                        for x in *tensor.data {
                            data.append(if *x.sign { $T { mag: 0, sign: false } } else { *x });
                        };
                        Tensor { shape: *tensor.shape, data: data.span() }
                    }

                    // One row, with a bias and nothing else.
                    fn gemm(
                        a: Tensor<$T>,
                        b: Tensor<$T>,
                        c: Option<Tensor<$T>>,
                        alpha: Option<$T>,
                        beta: Option<$T>,
                        trans_a: bool,
                        trans_b: bool
                    ) -> Tensor<$T> {
                        let columns = *b.shape[1];
                        let mut data = array![];
                        while data.len() < columns {
                            let mut total = $T { mag: 0, sign: false };
                            let mut i = 0;
                            let j = data.len();
                            while i < a.data.len() {
                                total = sum(total, product(*a.data[i], *b.data[i * columns + j]));
                                i += 1;
                            };
                            data.append(sum(total, *c.unwrap().data[j]));
                        };
                        Tensor { shape: array![1, columns].span(), data: data.span() }
                    }
                }
            }
        }
    }
}
