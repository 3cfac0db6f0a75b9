"""Small models of one operator each: a name, the nodes, the input's shape, the weights, and the opset."""

import numpy as np

from support import model

_RANDOM = np.random.default_rng(0)


def normal(*shape):
    return _RANDOM.normal(size=shape)


IMAGE, ROW = (1, 4, 5, 6), (1, 6)
STATISTICS = {"S": normal(4), "B": normal(4), "M": normal(4), "V": normal(4) ** 2 + 0.1}
TABLE = {
    "add": ("Y = Add(C, X)", IMAGE, {"C": normal(4, 1, 1)}),
    "add-wider": ("Y = Add(X, C)", ROW, {"C": normal(3, 1)}),
    "sub": ("R = Relu(X) D = Sub(C, R) Y = Sub(D, X)", ROW, {"C": normal(6)}),
    "matmul": ("Y = MatMul(X, W)", IMAGE, {"W": normal(6, 3)}),
    "matmul-left": ("Y = MatMul(W, X)", (6,), {"W": normal(3, 6)}),
    "matmul-stacked": ("Y = MatMul(W, X)", IMAGE, {"W": normal(4, 2, 5)}),
    "gemm": (
        "Y = Gemm<alpha=0.5, beta=-2.0, transA=1, transB=1>(X, W, C)",
        (6, 1),
        {"W": normal(3, 6), "C": normal(1)},
    ),
    "gemm-right": ("Y = Gemm(W, X)", (6, 2), {"W": normal(3, 6)}),
    "concat": ("R = Relu(X) Y = Concat<axis=-2>(X, C, R)", IMAGE, {"C": normal(1, 4, 2, 6)}),
    **{name.lower(): (f"Y = {name}(X)", ROW, {}) for name in ("Relu", "Sigmoid", "Tanh")},
    **{name.lower(): (f"Y = {name}<alpha=0.7>(X)", ROW, {}) for name in ("Elu", "Celu", "LeakyRelu")},
    "softmax": ("Y = Softmax<axis=1>(X)", (1, 3, 2), {}),
    "softmax-pair": ("Y = Softmax(X)", (1, 2), {}),
    "softmax-old": ("Y = Softmax<axis=1>(X)", (1, 3, 2), {}, 11),
    "conv": (
        "Y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group=2>(X, K, B)",
        IMAGE,
        {"K": normal(6, 2, 3, 2), "B": normal(6)},
    ),
    "conv-same": ('Y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(X, K)', IMAGE, {"K": normal(2, 4, 2, 3)}),
    "conv-1d": ("Y = Conv<pads=[0,1]>(X, K)", (1, 2, 5), {"K": normal(3, 2, 2)}),
    "averagepool": ("Y = AveragePool<kernel_shape=[2,3], pads=[1,1,1,1], strides=[2,2]>(X)", IMAGE, {}),
    "averagepool-counting": ("Y = AveragePool<kernel_shape=[2,3], pads=[1,0,0,2], count_include_pad=1>(X)", IMAGE, {}),
    "averagepool-ceil": ("Y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(X)", IMAGE, {}),
    "maxpool": ("Y = MaxPool<kernel_shape=[3,2], pads=[1,0,0,1], strides=[2,2], dilations=[1,2]>(X)", IMAGE, {}),
    "maxpool-same": ('Y = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER", strides=[2,2]>(X)', IMAGE, {}),
    "batchnormalization": ("Y = BatchNormalization<epsilon=0.1>(X, S, B, M, V)", IMAGE, STATISTICS),
    "lrn": ("Y = LRN<size=3, alpha=0.4, beta=0.6, bias=1.5>(X)", (1, 4, 2, 1), {}),
    "dropout": ("Y = Dropout(X)", ROW, {}),
    "flatten": ("Y = Flatten<axis=3>(X)", IMAGE, {}),
    "reshape": ("R = Reshape(X, S) Y = MatMul(R, W)", IMAGE, {"S": [0, -1, 3], "W": normal(3, 2)}),
    "unsqueeze": ("U = Unsqueeze(X, A) Y = Add(U, C)", ROW, {"A": [2], "C": normal(2)}),
}
REWRITABLE = {
    "statistics-for-each-element": (
        "Y = BatchNormalization<spatial=0>(X, S, B, M, V)",
        (1, 2, 3, 3),
        {"S": normal(2, 3, 3), "B": normal(2, 3, 3), "M": normal(2, 3, 3), "V": 1 + normal(2, 3, 3) ** 2},
        7,
    ),
    "mul": ("Y = Mul(C, X)", IMAGE, {"C": normal(4, 1, 1)}),
    "mul-elementwise": ("Y = Mul(X, C)", IMAGE, {"C": normal(4, 5, 6)}),
    "mul-wide": ("Y = Mul(X, C)", (1, 2000), {"C": normal(2000)}),
    "div": ("Y = Div(X, C)", ROW, {"C": np.array(3.0)}),
    **{
        name.lower(): (f"Y = {name}(X)", IMAGE, {})
        for name in ("Neg", "Abs", "Identity", "HardSigmoid", "GlobalAveragePool", "GlobalMaxPool")
    },
    **{
        f"{kind}-{axes}".lower(): (f"Y = {kind}<axes={axes}, keepdims=0>(X)", IMAGE, {})
        for kind in ("ReduceMean", "ReduceMax", "ReduceMin")
        for axes in ("[2,3]", "[1,-1]")
    },
    "reducesum": ("Y = ReduceSum(X, A)", IMAGE, {"A": [1, 2]}),
    **{
        f"pad-{mode}": (f'Y = Pad<mode="{mode}">(X, P, F)', IMAGE, {"P": [0, 0, 1, 2, 0, 0, 0, 1], "F": np.array(1.5)})
        for mode in ("constant", "reflect", "edge")
    },
    "pad-crop": ("Y = Pad(X, P)", IMAGE, {"P": [0, 1, -1, 0, 0, 0, 2, -2]}),
    "pad-conv": (
        "Z = Pad(X, P) Y = Conv<pads=[1,0,0,0]>(Z, K)",
        IMAGE,
        {"P": [0, 0, 0, 2, 0, 0, 1, 0], "K": normal(2, 4, 2, 2)},
    ),
    "pad-maxpool": ("Z = Pad(X, P) Y = MaxPool<kernel_shape=[2,2]>(Z)", IMAGE, {"P": [0, 0, 0, 1, 0, 0, 1, 0]}),
    "pad-averagepool": ("Z = Pad(X, P) Y = AveragePool<kernel_shape=[2,2]>(Z)", IMAGE, {"P": [0, 0, 0, 1, 0, 0, 1, 0]}),
    "squeeze": ("Y = Squeeze(X)", (1, 3, 1), {}),
    "slice": ("Y = Slice(X, S, E, A, T)", IMAGE, {"S": [1, 4, 0], "E": [3, 0, 6], "A": [1, 2, 3], "T": [1, -2, 2]}),
    "slice-long": ("Y = Slice(X, S, E, A, T)", (1, 4000), {"S": [7], "E": [3990], "A": [1], "T": [3]}),
    "split": ("A, B = Split<axis=1>(X) Y = Sub(A, B)", IMAGE, {}),
    "gather": ("Y = Gather<axis=2>(X, I)", IMAGE, {"I": [[0, -1], [2, 2]]}),
    "gather-one": ("Y = Gather<axis=1>(X, I)", ROW, {"I": np.array(4)}),
    "expand": ("Y = Expand(X, S)", (1, 3), {"S": [2, 2, 3]}),
    "tile": ("Y = Tile(X, R)", ROW, {"R": [2, 2]}),
    "resize": ('Y = Resize<mode="nearest">(X, "", S)', (1, 2, 2, 3), {"S": [1.0, 1.0, 2.0, 2.0]}),
    "depthtospace": ("Y = DepthToSpace<blocksize=2>(X)", IMAGE, {}),
    **{
        f"transpose-{''.join(map(str, order))}": (f"Y = Transpose<perm={list(order)}>(X)", (2, 4, 5, 3), {})
        for order in [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 3, 2)]
    },
    "transpose-dense": (
        "T = Transpose<perm=[0,2,3,1]>(X) F = Flatten(T) R = Relu(F) Y = MatMul(R, W)",
        IMAGE,
        {"W": normal(120, 2)},
    ),
    "transpose-mixed": (
        "T = Transpose<perm=[0,2,1]>(X) S = Add(T, X) P = Softmax(S) Y = Concat<axis=2>(P, T)",
        (1, 3, 3),
        {},
    ),
    "clip": ("Y = Clip(X, L, H)", ROW, {"L": np.array(-0.5), "H": np.array(0.25)}),
    "relu6": ("Y = Clip<min=0.0, max=6.0>(X)", ROW, {}, 9),
    "prelu": ("Y = PRelu(X, S)", IMAGE, {"S": normal(4, 1, 1)}),
    "max": ("N = Neg(X) Y = Max(C, X, N)", ROW, {"C": normal(6)}),
    "min": ("N = Neg(X) Y = Min(X, C, N)", ROW, {"C": normal(6)}),
    "sum": ("R = Relu(X) Y = Sum(X, R, C)", ROW, {"C": normal(6)}),
    "cast": ("D = Cast<to=11>(X) F = Cast<to=1>(D) Y = Add(F, C)", ROW, {"C": normal(6)}),
    "shape-arithmetic": (
        "S = Shape(X) B = Gather(S, I) T = Concat<axis=0>(B, M) Y = Reshape(X, T)",
        IMAGE,
        {"I": [0], "M": [-1]},
    ),
    "convtranspose": (
        "Y = ConvTranspose<pads=[1,0,0,2], strides=[2,3], dilations=[2,1], output_padding=[1,0], group=2>(X, K, B)",
        (1, 4, 2, 3),
        {"K": normal(4, 3, 3, 2), "B": normal(6)},
    ),
    **{
        f"convtranspose-{name}": (
            f"Y = ConvTranspose<{how}, strides=[2,2]>(X, K)",
            (1, 2, 2, 3),
            {"K": normal(2, 1, 3, 5)},
        )
        for name, how in {
            "upper": 'auto_pad="SAME_UPPER"',
            "lower": 'auto_pad="SAME_LOWER"',
            "shaped": "output_shape=[4,6]",
        }.items()
    },
    "sparse-matmul": ("Y = MatMul(X, W)", (2, 60), {"W": np.eye(60, 4, -3) + np.eye(60, 4, -50) * normal(4)}),
    "cumsum": ("P = CumSum(X, A) Y = CumSum<exclusive=1, reverse=1>(P, A)", (3, 2), {"A": np.array(0)}),
    "scatterelements": ("Y = ScatterElements<axis=1>(C, I, X)", (2, 2), {"C": normal(2, 4), "I": [[3, 0], [-3, 2]]}),
    "trilu": ("Y = Trilu<upper=0>(X, K)", (2, 3, 3), {"K": np.array(-1)}, 14),
    "einsum": ('Y = Einsum<equation="b...i, oik -> ...ob">(X, W)', (2, 3, 2), {"W": normal(4, 2, 3)}),
    "einsum-implicit": ('Y = Einsum<equation="jc,j,bj">(X, W, V)', (3, 2), {"W": normal(3), "V": normal(4, 3)}),
    "einsum-diagonal": ('Y = Einsum<equation="iij->j">(X)', (3, 3, 2), {}),
    **{
        f"resize-{name}": (
            f'Y = Resize<mode="linear", coordinate_transformation_mode="{name}">(X, "", S)',
            (1, 1, 3, 5),
            {"S": [1.0, 1.0, 2.5, 0.7]},
            19,
        )
        for name in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    },
    "resize-sizes": ('Y = Resize<mode="linear">(X, "", "", S)', (1, 2, 3, 2), {"S": [1, 2, 4, 5]}),
    "upsample-linear": ('Y = Upsample<mode="linear">(X, S)', (1, 1, 2, 3), {"S": [1.0, 1.0, 2.0, 2.0]}, 9),
    "selu": ("Z = Mul(X, C) Y = Selu(Z)", ROW, {"C": np.array(4.0)}),
    "reducel1": ("Y = ReduceL1<axes=[0,-1]>(X)", (2, 3, 2), {}),
}
BEYOND = {
    "product": ("R = Relu(X) Y = Mul(R, X)", ROW, {}),
    "quotient": ("E = Exp(X) Y = Div(X, E)", ROW, {}),
    "attention": ("T = Transpose(X) Y = MatMul(X, T)", (2, 3), {}),
    "pow": ("Y = Pow(X, P)", ROW, {"P": [0.0, 1.0, 2.0, 3.0, 4.0, 2.0]}),
    "roots": ("S = Softplus(X) R = Sqrt(S) L = Log(R) Q = Reciprocal(R) Y = Add(L, Q)", ROW, {}),
    "logsoftmax": ("Y = LogSoftmax(X)", ROW, {}),
    "where": ("G = Greater(X, C) E = Equal(X, C) O = Or(G, E) N = Neg(X) Y = Where(O, N, C)", ROW, {"C": normal(6)}),
    "logic": (
        "A = Less(X, C) B = GreaterOrEqual(X, D) N = Not(A) E = And(N, B) Y = Cast<to=1>(E)",
        ROW,
        {"C": normal(6), "D": normal(6)},
    ),
    "truncate": ("I = Cast<to=6>(X) Y = Cast<to=1>(I)", ROW, {}),
    **{
        name.lower(): (f"Z = Mul(X, C) Y = {name}(Z)", ROW, {"C": np.array(4.0)}, 20)
        for name in ("Sin", "Cos", "Floor", "Ceil", "Round", "Sign", "Erf", "Gelu", "HardSwish")
    },
    "layernormalization": (
        "Y = LayerNormalization<epsilon=0.1>(X, S, B)",
        (1, 2, 3),
        {"S": normal(3), "B": normal(3)},
        17,
    ),
    "gelu-tanh": ('Y = Gelu<approximate="tanh">(X)', ROW, {}, 20),
}


def recurrent(kind, settings="", directions=1, operands="W, R, B", results="S, H"):
    """Three steps of two sequences, and the sum of all results."""
    rows = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"W": (rows, 2), "R": (rows, 2), "B": (2 * rows,), "I": (2, 2), "J": (2, 2), "P": (6,)}
    weights = {name: normal(directions, *shape) for name, shape in shapes.items() if name in operands}
    return f"{results} = {kind}<hidden_size=2{settings}>(X, {operands}) Y = Sum({results})", (3, 2, 2), weights


BEYOND |= {
    **{name.lower(): (f"Y = {name}(X)", ROW, {}, 18) for name in ("Atan", "Asinh", "Sinh", "Cosh", "Softsign", "Mish")},
    "tan": ("T = Tanh(X) Y = Tan(T)", ROW, {}),
    "thresholdedrelu": ("Y = ThresholdedRelu<alpha=0.3>(X)", ROW, {}),
    "xor": ("A = Less(X, C) B = Less(X, D) E = Xor(A, B) Y = Cast<to=1>(E)", ROW, {"C": normal(6), "D": normal(6)}),
    "mean": ("S = Sin(X) Y = Mean(X, S, C)", ROW, {"C": normal(2, 1)}),
    **{kind.lower(): (f"Y = {kind}<axes=[0,-1]>(X)", (2, 3, 2), {}) for kind in ("ReduceL2", "ReduceSumSquare")},
    "reducelogsum": ("S = Sigmoid(X) Y = ReduceLogSum(S)", ROW, {}),
    "instancenormalization": (
        "Y = InstanceNormalization<epsilon=0.1>(X, S, B)",
        (2, 2, 3),
        {"S": normal(2), "B": normal(2)},
    ),
    "groupnormalization": (
        "Y = GroupNormalization<num_groups=2, epsilon=0.1>(X, S, B)",
        (1, 4, 2),
        {"S": normal(4), "B": normal(4)},
        21,
    ),
    "argmax": ("R = Relu(X) I = ArgMax<axis=1>(R) Y = Cast<to=1>(I)", (2, 4, 3), {}),
    "argmin-last": ("R = Relu(X) I = ArgMin<keepdims=0, select_last_index=1>(R) Y = Cast<to=1>(I)", (4, 3), {}),
    "hardmax": ("R = Relu(X) Y = Hardmax<axis=1>(R)", (2, 3, 2), {}),
    "onehot": ("I = Cast<to=7>(X) Y = OneHot<axis=1>(I, D, V)", (2, 4), {"D": np.array(2), "V": [-0.5, 3.0]}),
    "embedding": (
        "T = Tanh(X) S = Mul(T, C) I = Cast<to=7>(S) Y = Gather<axis=1>(W, I)",
        (2, 2),
        {"C": np.array(3.0), "W": normal(2, 4, 3)},
    ),
    "gather-varying": ("I = ArgMax(X) Y = Gather(X, I)", (3, 2), {}),
    "scatternd": ("S = Sin(X) U = Gather(S, G) Y = ScatterND(X, I, U)", (3, 2), {"G": [0, 1], "I": [[-1], [0]]}),
    "range": (
        "S = Size(X) R = Range(O, S, T) F = Cast<to=1>(R) Z = Add(X, F) Y = Sin(Z)",
        ROW,
        {"O": np.array(0), "T": np.array(1)},
    ),
    "einsum-attention": ('Y = Einsum<equation="hid,hjd->hij">(X, X)', (2, 2, 3), {}),
    "rnn": recurrent("RNN", ', direction="reverse", activations=["Relu"]'),
    "gru": recurrent("GRU", operands="W, R"),
    "gru-linear": recurrent("GRU", ', linear_before_reset=1, direction="bidirectional"', 2, 'W, R, B, "", I'),
    "lstm": recurrent("LSTM", results="S, H, C"),
    "lstm-peepholes": recurrent("LSTM", ', direction="bidirectional", clip=1.0', 2, 'W, R, B, "", I, J, P', "S, H, C"),
    "lstm-coupled": recurrent("LSTM", ", input_forget=1"),
    "gru-clipped": recurrent("GRU", ", clip=0.5"),
}
ALL = TABLE | REWRITABLE | BEYOND


def build(name):
    return model(*ALL[name])
