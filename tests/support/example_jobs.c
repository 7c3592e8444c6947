// The jobs that launch.h offers.
#include "tests/support/launch.h"

#define CLASSIFIES "kind = \"cross_entropy\"; target = \"label\";"

const TestJob PERCEPTRON = {
    "g (float[N,6] x) => (float[N,3] y)"
    "<float[6,37] w1, float[37] b1, float[37,131] w2, float[131] b2, float[131,3] w3, float[3] b3> {"
    "  h1 = Gemm(x, w1, b1)   a1 = Relu(h1)"
    "  h2 = Gemm(a1, w2, b2)  a2 = Tanh(h2)"
    "  y = Gemm(a2, w3, b3)"
    "}",
    {{"x", {1, {6}}}, {"label", .classes = 3}},
    CLASSIFIES,
};

const TestJob NORMALIZED_NETWORK = {
    "g (float[N,2,5,5] x) => (float[N,3] y)"
    "<float[4,2,3,3] w1, float[4] scale1, float[4] shift1, float[4] mean1, float[4] var1 = {1, 2, 1, 2},"
    " float[3,4,3,3] w2, float[3] scale2, float[3] shift2, float[3] mean2, float[3] var2 = {1, 1, 3},"
    " float[27,3] w3, float[3] b3, float ratio = {0.25}, bool training = {1}> {"
    "  c1 = Conv<pads = [1, 1, 1, 1]>(x, w1)"
    "  n1, m1, v1 = BatchNormalization<training_mode = 1>(c1, scale1, shift1, mean1, var1)"
    "  a1 = Relu(n1)  d1 = Dropout(a1, ratio, training)"
    "  c2 = Conv(d1, w2)"
    "  n2, m2, v2 = BatchNormalization<training_mode = 1>(c2, scale2, shift2, mean2, var2)"
    "  a2 = Tanh(n2)  flat = Flatten(a2)  d2 = Dropout(flat, ratio, training)"
    "  y = Gemm(d2, w3, b3)"
    "}",
    {{"x", {3, {2, 5, 5}}}, {"label", .classes = 3}},
    CLASSIFIES,
};

const TestJob TRANSFORMER = {
    "g (int64[N,5] tokens) => (float[N,5,13] y)"
    "<float[13,8] embedding, float[5,8] positions, float[8] gain1, float[8] bias1, float[8] gain2, float[8] bias2,"
    " float[8,8] wq, float[8,8] wk, float[8,8] wv, float[8,8] wo, float[8,16] up, float[16,8] down,"
    " int64[4] heads = {0, 5, 2, 4}, int64[3] joined = {0, 5, 8}> {"
    "  half = Constant<value = float {0.5}>()  one = Constant<value = float {1}>()"
    "  root2 = Constant<value = float {1.4142135}>()"
    "  e = Gather(embedding, tokens)  h0 = Add(e, positions)  n1 = LayerNormalization(h0, gain1, bias1)"
    "  q0 = MatMul(n1, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)"
    "  k0 = MatMul(n1, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)"
    "  v0 = MatMul(n1, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)"
    "  scores = MatMul(q, k)  scaled = Mul(scores, half)  shares = Softmax(scaled)  mixed = MatMul(shares, v)"
    "  m1 = Transpose<perm = [0, 2, 1, 3]>(mixed)  m2 = Reshape(m1, joined)  o = MatMul(m2, wo)  h1 = Add(h0, o)"
    "  n2 = LayerNormalization(h1, gain2, bias2)  u = MatMul(n2, up)"
    "  u1 = Div(u, root2)  erf = Erf(u1)  u2 = Add(erf, one)  u3 = Mul(u, u2)  gelu = Mul(u3, half)"
    "  d = MatMul(gelu, down)  h2 = Add(h1, d)"
    "  tied = Transpose(embedding)  y = MatMul(h2, tied)"
    "}",
    {{"tokens", {1, {5}}, 13}, {"label", {1, {5}}, 13}},
    CLASSIFIES,
};
