// The end of every product: y = activation(alpha * sums + beta * c + bias), gated, rounded once.
//
// The sums are R values of type X, a scalar on the GPU and a SIMD vector on the CPU. Each back end
// supplies an `Io` that knows where those values lie in the result:
//   io.load<T>(dense, x)    reads the matching elements of a matrix of T, and widens them
//   io.store<T>(dense, x)   narrows them to T and writes them
//   Io::logistic<S>(x, t)   see PortableMath
#pragma once

#include "common/math.h"
#include "common/views.h"

namespace jsr {

// In the order of ACTIVATIONS in _epilogue.py.
enum class Activation : int32_t {
  kNone,
  kRelu,
  kAbs,
  kSigmoid,
  kLeakyRelu,
  kGelu,
  kTanh,
  kClippedRelu,
};

struct Epilogue {
  bool active;  // false when there is nothing to do but store
  Activation activation;
  double p, q;
  Dense alpha, beta, c, bias, gate;
};

// A zero factor hides whatever it multiplies, NaN included.
template <class X>
JSR_FN X scaled(X factor, X x) {
  if constexpr (kIsComplex<X>) {
    return factor.re == 0 && factor.im == 0 ? X{} : factor * x;
  } else {
    return factor == X{} ? X{} : factor * x;
  }
}

template <class X, int R, class F>
JSR_FN void update(X (&y)[R], F f) {
  JSR_UNROLL
  for (int i = 0; i < R; ++i) y[i] = f(y[i], i);
}

// Every activation passes NaN through.
template <class S, class Io, class X, int R>
JSR_FN void activate(const Epilogue& e, X (&y)[R]) {
  if (e.activation == Activation::kRelu) {
    update(y, [](X x, int) { return max(x, X{}); });
  } else if (e.activation == Activation::kAbs) {
    update(y, [](X x, int) { return magnitude<S>(x); });
  } else if constexpr (std::is_floating_point_v<S>) {
    const S p = S(e.p), q = S(e.q);
    if (e.activation == Activation::kGelu) {
      // (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
      constexpr double kLinear = -2 * 0.797884560802865355880 * kLog2E;
      update(y, [=](X x, int) {
        return Io::template logistic<S>(x * p, x * (x * x * S(0.044715 * kLinear) + S(kLinear)));
      });
    } else if (e.activation == Activation::kSigmoid) {
      update(y, [](X x, int) { return Io::template logistic<S>(splat<X>(S(1)), x * S(-kLog2E)); });
    } else if (e.activation == Activation::kLeakyRelu) {
      update(y, [=](X x, int) { return x > S(0) ? x : x * p; });
    } else if (e.activation == Activation::kTanh) {
      update(y, [=](X x, int) { return tanh<S>(x * p) * q; });
    } else if (e.activation == Activation::kClippedRelu) {
      update(y, [=](X x, int) { return min(x <= p ? X{} : x, splat<X>(q)); });
    }
  }
}

template <class S, class Io, class X, int R>
JSR_FN void apply_epilogue(const Epilogue& e, const Io& io, X (&y)[R]) {
  const auto read = [&](const Dense& term, X(&into)[R]) {
    visit_stored<S>(term.dtype,
                    [&](auto tag) { io.template load<typename decltype(tag)::type>(term, into); });
  };
  X t[R];
  if (e.alpha.data) {
    io.template load<S>(e.alpha, t);
    update(y, [&](X x, int i) { return scaled(t[i], x); });
  }
  if (e.c.data) {
    read(e.c, t);
    if (e.beta.data) {
      X beta[R];
      io.template load<S>(e.beta, beta);
      update(t, [&](X x, int i) { return scaled(beta[i], x); });
    }
    update(y, [&](X x, int i) { return x + t[i]; });
  }
  if (e.bias.data) {
    read(e.bias, t);
    update(y, [&](X x, int i) { return x + t[i]; });
  }
  if constexpr (!kIsComplex<S>) {
    if (e.activation != Activation::kNone) activate<S, Io>(e, y);
  }
  if (e.gate.data) {
    read(e.gate, t);
    update(y, [&](X x, int i) { return t[i] * x + t[i]; });
  }
}

// Applies the epilogue to sums of element type A and stores them.
template <class A, class Io, class X, int R>
JSR_FN void finish(const Epilogue& e, const Dense& out, const Io& io, X (&y)[R]) {
  if (e.active) apply_epilogue<A>(e, io, y);
  visit_stored<A>(out.dtype, [&](auto tag) {
    using Out = typename decltype(tag)::type;
    update(y, [](X x, int) { return saturated<Out>(x); });
    io.template store<Out>(out, y);
  });
}

}  // namespace jsr
