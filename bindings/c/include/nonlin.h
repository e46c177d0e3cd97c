// nonlin's C interface. `scripts/test-c --write-header` generates this file.
//
// A call that can fail returns a status and writes nothing. Null pointers and bad enum values are errors, except
// that an array with no elements may be null. Any other pointer must be valid for what the call says.

#ifndef NONLIN_H
#define NONLIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A flag of softmax: give the logarithms.
#define NONLIN_LOG 1

// A flag of softmax: a row that is all -infinity gets probabilities of zero, not NaN.
#define NONLIN_ZEROS_IF_MASKED 2

// An activation or a gate, with its parameters. Any number of threads may use one at once.
typedef struct nonlin_function nonlin_function;

// Working memory for blocks. It serves one call at a time.
typedef struct nonlin_scratch nonlin_scratch;

// NONLIN_OK, or why a call did nothing.
typedef int32_t nonlin_status;

// The type of an array's elements.
typedef int32_t nonlin_dtype;

// How a row holds its gates and values.
typedef int32_t nonlin_layout;

// A matrix of f32, bf16 or f16, at any alignment. Strides are in elements, and both may be 0 for dense rows.
// One that is all zeros is absent, where that is allowed.
typedef struct nonlin_matrix {
  const void *data;
  nonlin_dtype dtype;
  size_t rows;
  size_t columns;
  size_t row_stride;
  size_t column_stride;
} nonlin_matrix;

// Weights of the shape [out, in], and a bias of one row, which may be absent.
typedef struct nonlin_layer {
  struct nonlin_matrix weights;
  struct nonlin_matrix bias;
} nonlin_layer;

// down(f(up x)) for an activation, whose `gate` is absent, or down(f(gate x) * up x) for a gate. It only borrows.
typedef struct nonlin_block {
  const struct nonlin_function *function;
  struct nonlin_layer gate;
  struct nonlin_layer up;
  struct nonlin_layer down;
} nonlin_block;

// Where to write a block's gradients. Those that are absent are not computed, and no two may share an element.
typedef struct nonlin_block_gradients {
  struct nonlin_matrix x;
  struct nonlin_layer gate;
  struct nonlin_layer up;
  struct nonlin_layer down;
} nonlin_block_gradients;

// A parameter, such as {"alpha", 0.2}.
typedef struct nonlin_parameter {
  const char *name;
  double value;
} nonlin_parameter;

// float.
#define NONLIN_F32 0

// double.
#define NONLIN_F64 1

// bfloat16.
#define NONLIN_BF16 2

// IEEE half precision.
#define NONLIN_F16 3

// The gates and then the values, as in vLLM.
#define NONLIN_GATE_FIRST 0

// The values and then the gates, as in torch's glu.
#define NONLIN_VALUE_FIRST 1

// Gates at even places, as in gpt-oss.
#define NONLIN_INTERLEAVED 2

// The call did its work.
#define NONLIN_OK 0

// An argument is wrong.
#define NONLIN_BAD_ARGUMENT 1

// No activation or gate has that name.
#define NONLIN_UNKNOWN_NAME 2

// A fault in nonlin itself. The outputs may be partly written.
#define NONLIN_INTERNAL_ERROR 3

// Working memory could not be allocated. The outputs may be partly written.
#define NONLIN_OUT_OF_MEMORY 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *nonlin_version(void);

// The instruction set in use: "avx512", "avx2", "neon" or "portable". NONLIN_ISA caps it.
const char *nonlin_isa(void);

// Limits the threads of large calls. 1 turns threads off, and 0 restores the default.
void nonlin_set_num_threads(size_t count);

// y = f(x), for `len` elements. In this call and the next three, an output may be the very same array as an input.
nonlin_status nonlin_forward(const struct nonlin_function *function,
                             nonlin_dtype dtype,
                             size_t len,
                             const void *x,
                             void *y);

// dx = grad * f'(x), where `x` is the forward pass's input.
nonlin_status nonlin_backward(const struct nonlin_function *function,
                              nonlin_dtype dtype,
                              size_t len,
                              const void *x,
                              const void *grad,
                              void *dx);

// y = f(gate) * value.
nonlin_status nonlin_gated(const struct nonlin_function *function,
                           nonlin_dtype dtype,
                           size_t len,
                           const void *gate,
                           const void *value,
                           void *y);

// The gradients of a gate's two inputs, given `grad`, that of its output.
nonlin_status nonlin_gated_backward(const struct nonlin_function *function,
                                    nonlin_dtype dtype,
                                    size_t len,
                                    const void *gate,
                                    const void *value,
                                    const void *grad,
                                    void *d_gate,
                                    void *d_value);

// A gate over `rows` of `width` gates and `width` values. `y` has rows of `width`, and may overlap nothing.
nonlin_status nonlin_gated_packed(const struct nonlin_function *function,
                                  nonlin_dtype dtype,
                                  nonlin_layout layout,
                                  size_t rows,
                                  size_t width,
                                  const void *x,
                                  void *y);

// Its backward pass. `grad` lies as `y` does, and `dx` as `x`.
nonlin_status nonlin_gated_packed_backward(const struct nonlin_function *function,
                                           nonlin_dtype dtype,
                                           nonlin_layout layout,
                                           size_t rows,
                                           size_t width,
                                           const void *x,
                                           const void *grad,
                                           void *dx);

// Softmax along the middle axis of an array [outer, classes, inner]. For plain rows `inner` is 1. `y` may be `x`.
nonlin_status nonlin_softmax(uint32_t flags,
                             nonlin_dtype dtype,
                             size_t outer,
                             size_t classes,
                             size_t inner,
                             const void *x,
                             void *y);

// Its backward pass, from the forward pass's output `y`. `dx` may be `grad`.
nonlin_status nonlin_softmax_backward(uint32_t flags,
                                      nonlin_dtype dtype,
                                      size_t outer,
                                      size_t classes,
                                      size_t inner,
                                      const void *y,
                                      const void *grad,
                                      void *dx);

// Makes empty working memory.
struct nonlin_scratch *nonlin_scratch_new(void);

// Frees it. Null is allowed.
void nonlin_scratch_free(struct nonlin_scratch *scratch);

// Runs a block on a row of `x` for each token. Unless `saved` is null, it gets the pre-activations that the backward
// pass needs: a row of the hidden width for each token, or of twice that for a gate. Outputs may overlap nothing.
nonlin_status nonlin_feed_forward(const struct nonlin_block *block,
                                  const struct nonlin_matrix *x,
                                  const struct nonlin_matrix *y,
                                  const struct nonlin_matrix *saved,
                                  struct nonlin_scratch *scratch);

// Writes a block's gradients, given the forward pass's `x` and `saved`, and `grad`, the gradient of its output.
nonlin_status nonlin_feed_forward_backward(const struct nonlin_block *block,
                                           const struct nonlin_matrix *x,
                                           const struct nonlin_matrix *saved,
                                           const struct nonlin_matrix *grad,
                                           const struct nonlin_block_gradients *gradients,
                                           struct nonlin_scratch *scratch);

// Makes an activation from its name, such as "gelu" or a config's "gelu_new", and `count` parameters.
nonlin_status nonlin_activation_new(const char *name,
                                    const struct nonlin_parameter *parameters,
                                    size_t count,
                                    struct nonlin_function **out);

// Makes a gate from its name, such as "swiglu", or from any activation's.
nonlin_status nonlin_gate_new(const char *name,
                              const struct nonlin_parameter *parameters,
                              size_t count,
                              struct nonlin_function **out);

// Frees an activation or a gate. Null is allowed.
void nonlin_function_free(struct nonlin_function *function);

// What went wrong in this thread's last call that failed. It lasts until the next one does.
const char *nonlin_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NONLIN_H */
