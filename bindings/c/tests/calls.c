// Every call, with right and wrong arguments.
#include <math.h>
#include <nonlin.h>
#include <stdio.h>
#include <string.h>

static int failures;

#define EXPECT(condition) \
    ((condition) ? 0 : (failures++, printf("line %d: %s (%s)\n", __LINE__, #condition, nonlin_last_error())))
#define RUNS(call) EXPECT((call) == NONLIN_OK)
#define REFUSES(call, words) EXPECT((call) == NONLIN_BAD_ARGUMENT && strstr(nonlin_last_error(), words))
#define MATRIX(array, height, width) ((nonlin_matrix){.data = array, .rows = height, .columns = width})

static void activations(void) {
    nonlin_function *leaky = NULL, *none = NULL;
    nonlin_parameter slope = {"alpha", 0.25};
    RUNS(nonlin_activation_new("Leaky-ReLU", &slope, 1, &leaky));
    float x[3] = {-4, 2, 7}, grad[2] = {8, 8};
    double wide = -4;
    uint16_t halves[2] = {0xc080, 0xc400};
    RUNS(nonlin_backward(leaky, NONLIN_F32, 2, x, grad, grad));
    RUNS(nonlin_forward(leaky, NONLIN_F32, 2, x, x));
    RUNS(nonlin_forward(leaky, NONLIN_F64, 1, &wide, &wide));
    RUNS(nonlin_forward(leaky, NONLIN_BF16, 1, halves, halves));
    RUNS(nonlin_forward(leaky, NONLIN_F16, 1, halves + 1, halves + 1));
    RUNS(nonlin_forward(leaky, NONLIN_F32, 0, NULL, NULL));
    EXPECT(grad[0] == 2 && grad[1] == 8 && wide == -1 && halves[0] == 0xbf80 && halves[1] == 0xbc00);

    REFUSES(nonlin_forward(NULL, NONLIN_F32, 2, x, x), "`function` is null");
    REFUSES(nonlin_forward(leaky, NONLIN_F32, 2, NULL, x), "`x` is null");
    REFUSES(nonlin_forward(leaky, 4, 2, x, x), "`dtype` is 4");
    REFUSES(nonlin_forward(leaky, -1, 2, x, x), "`dtype` is -1");
    REFUSES(nonlin_forward(leaky, NONLIN_F32, 2, x, x + 1), "overlaps");
    REFUSES(nonlin_forward(leaky, NONLIN_F32, SIZE_MAX, x, x), "longer than memory");
    REFUSES(nonlin_gated(leaky, NONLIN_F32, 2, x, x, x), "expected a gate");
    EXPECT(x[0] == -1 && x[1] == 2 && x[2] == 7);

    EXPECT(nonlin_activation_new("gleu", NULL, 0, &none) == NONLIN_UNKNOWN_NAME && strstr(nonlin_last_error(), "gelu"));
    REFUSES(nonlin_activation_new(NULL, NULL, 0, &none), "`name` is null");
    REFUSES(nonlin_activation_new("relu", &slope, 1, &none), "no parameter `alpha`");
    REFUSES(nonlin_activation_new("elu", NULL, 1, &none), "`parameters` is null");
    REFUSES(nonlin_activation_new("\xff", NULL, 0, &none), "UTF-8");
    REFUSES(nonlin_gate_new("swiglu", NULL, 0, NULL), "`out` is null");
    EXPECT(none == NULL);
    nonlin_function_free(leaky);
    nonlin_function_free(none);
}

static void gates(const nonlin_function *square) {
    float x[4] = {1, 2, 3, 4}, ones[2] = {1, 1}, y[2], dx[4];
    RUNS(nonlin_gated(square, NONLIN_F32, 2, x, x + 2, y));
    RUNS(nonlin_gated_backward(square, NONLIN_F32, 2, x, x + 2, ones, dx, dx + 2));
    EXPECT(y[1] == 16 && dx[1] == 16 && dx[3] == 4);
    const nonlin_layout layouts[] = {NONLIN_GATE_FIRST, NONLIN_VALUE_FIRST, NONLIN_INTERLEAVED};
    const float expected[][2] = {{16, 4}, {32, 16}, {36, 9}};
    for (int index = 0; index < 3; index++) {
        RUNS(nonlin_gated_packed(square, NONLIN_F32, layouts[index], 1, 2, x, y));
        RUNS(nonlin_gated_packed_backward(square, NONLIN_F32, layouts[index], 1, 2, x, ones, dx));
        EXPECT(y[1] == expected[index][0] && dx[3] == expected[index][1]);
    }
    REFUSES(nonlin_gated_packed(square, NONLIN_F32, 3, 1, 2, x, y), "`layout` is 3");
    REFUSES(nonlin_gated_packed(square, NONLIN_F32, 0, SIZE_MAX, 2, x, y), "longer than memory");
    REFUSES(nonlin_gated_packed_backward(square, NONLIN_F32, 0, 1, 2, x, NULL, dx), "`grad` is null");
    REFUSES(nonlin_gated_packed(square, NONLIN_F32, 0, 1, 2, x, x), "`y` overlaps `x`");
    REFUSES(nonlin_gated_packed_backward(square, NONLIN_F32, 0, 1, 2, x, ones, NULL), "`dx` is null");
}

static void softmax(void) {
    float x[4] = {5, -INFINITY, 5, -INFINITY}, y[4], grad[4] = {1, 0, 0, 0};
    RUNS(nonlin_softmax(NONLIN_LOG, NONLIN_F32, 1, 2, 2, x, y));
    EXPECT(fabsf(y[2] + logf(2)) < 1e-6f && isnan(y[1]));
    RUNS(nonlin_softmax(NONLIN_ZEROS_IF_MASKED, NONLIN_F32, 1, 2, 2, x, y));
    RUNS(nonlin_softmax_backward(0, NONLIN_F32, 1, 2, 2, y, grad, grad));
    EXPECT(y[0] == 0.5f && y[1] == 0 && grad[0] == 0.25f && grad[2] == -0.25f);
    REFUSES(nonlin_softmax(4, NONLIN_F32, 1, 4, 1, x, y), "`flags` is 4");
    REFUSES(nonlin_softmax(0, NONLIN_F32, 1, 4, 1, x, NULL), "`y` is null");
    REFUSES(nonlin_softmax_backward(0, NONLIN_F32, 1, 4, 1, NULL, grad, x), "`y` is null");
    REFUSES(nonlin_softmax_backward(0, NONLIN_F32, 1, 4, 1, y, grad, y), "`dx` overlaps `y`");
}

static void blocks(const nonlin_function *square) {
    // Stored [in, out], with the gate's column and then the value's.
    float fused[4] = {1, 2, 1, 0}, down[2] = {1, -1}, bias[2] = {0, 100};
    float input[2] = {1, 2}, output[2], kept[2], ones[2] = {1, 0}, dx[2], d_fused[4];
    nonlin_matrix column = {.data = fused, .rows = 1, .columns = 2, .row_stride = 1, .column_stride = 2};
    nonlin_block block = {.function = square, .gate.weights = column, .up.weights = column};
    block.up.weights.data = fused + 1;
    block.down = (nonlin_layer){MATRIX(down, 2, 1), MATRIX(bias, 1, 2)};
    nonlin_matrix x = MATRIX(input, 1, 2), y = MATRIX(output, 1, 2), saved = MATRIX(kept, 1, 2);
    nonlin_scratch *scratch = nonlin_scratch_new();
    RUNS(nonlin_feed_forward(&block, &x, &y, &saved, scratch));

    nonlin_block_gradients gradients = {.x = MATRIX(dx, 1, 2), .gate.weights = column, .up.weights = column};
    gradients.gate.weights.data = d_fused;
    gradients.up.weights.data = d_fused + 1;
    RUNS(nonlin_feed_forward_backward(&block, &x, &saved, &MATRIX(ones, 1, 2), &gradients, scratch));
    EXPECT(dx[0] == 30 && dx[1] == 12 && d_fused[0] == 12 && d_fused[1] == 9 && d_fused[2] == 24 && d_fused[3] == 18);

    nonlin_block_gradients crossed = gradients;
    crossed.up.weights.column_stride = 1;
    REFUSES(nonlin_feed_forward_backward(&block, &x, &saved, &y, &crossed, scratch), "overlaps `gradients.gate`");

    nonlin_matrix piled = {.data = output, .rows = 1, .columns = 2, .row_stride = 1};
    REFUSES(nonlin_feed_forward(&block, &x, &x, NULL, scratch), "`y` overlaps `x`");
    REFUSES(nonlin_feed_forward(&block, &x, &y, &y, scratch), "`y` overlaps `saved`");
    REFUSES(nonlin_feed_forward(&block, &x, &piled, NULL, scratch), "share memory");
    REFUSES(nonlin_feed_forward(&block, &MATRIX(NULL, 1, 2), &y, NULL, scratch), "`x` has null data");
    REFUSES(nonlin_feed_forward(&block, &MATRIX(input, 2, 1), &y, NULL, scratch), "`x` has the shape");
    REFUSES(nonlin_feed_forward(&block, &x, &y, NULL, NULL), "`scratch` is null");
    REFUSES(nonlin_feed_forward(NULL, &x, &y, NULL, scratch), "`block` is null");
    REFUSES(nonlin_feed_forward_backward(&block, &x, NULL, &y, &gradients, scratch), "`saved` is null");
    nonlin_matrix tall = {.data = fused, .rows = SIZE_MAX / 64, .columns = 2, .column_stride = 1};
    nonlin_matrix flat = {.data = down, .rows = 2, .columns = tall.rows, .row_stride = 1};
    nonlin_block vast = {.function = square, .gate.weights = tall, .up.weights = tall, .down.weights = flat};
    EXPECT(nonlin_feed_forward(&vast, &x, &y, NULL, scratch) == NONLIN_OUT_OF_MEMORY);
    block.gate.weights = MATRIX(NULL, 0, 0);
    REFUSES(nonlin_feed_forward(&block, &x, &y, NULL, scratch), "`gate` is absent");
    EXPECT(output[0] == 18 && output[1] == 82);
    nonlin_scratch_free(scratch);
}

int main(void) {
    nonlin_function *square = NULL;
    nonlin_set_num_threads(1);
    RUNS(nonlin_gate_new("relu2", NULL, 0, &square));
    activations();
    gates(square);
    softmax();
    blocks(square);
    nonlin_function_free(square);
    return failures > 0;
}
