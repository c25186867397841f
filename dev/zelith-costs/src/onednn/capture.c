// Has oneDNN run one operation on Intel's simulated driver, and prints what it asked of Level Zero,
// one JSON object a line. Native binaries are saved in the current folder.
//
//   matmul f32|f16|bf16 M N K BIAS                   row-major operands
//   linear f32|f16|bf16 M N K BIAS                   weights [N][K]
//   int4 f16|bf16 M N K GROUP                        signed weights [N][K], f16 scales [K / GROUP][N]
//   conv f16|bf16 BATCH CHANNELS SIDE FILTERS TAPS GROUPS
//                                                    channels last, filters [F][C / G][T][T]
//   attention HEADS KEY_HEADS QUERIES KEYS SIZE CAUSAL
//   softmax ROWS COLUMNS
//   layer-norm ROWS COLUMNS
//   transpose ROWS COLUMNS
#include <level_zero/layers/zel_tracing_api.h>
#include <level_zero/ze_api.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) \
    if (call) fprintf(stderr, "%s failed\n", #call), _exit(1)
#define DIMS(...) ((dnnl_dims_t){__VA_ARGS__})
#define CALLBACK(name, params) \
    static void name(params *call, ze_result_t result, void *tracer, void **instance)

// oneDNN's fused attention has no C header; the library exports it for its own tests.
dnnl_status_t sdpa_create(dnnl_primitive_desc_t *, dnnl_engine_t, const_dnnl_memory_desc_t queries,
    const_dnnl_memory_desc_t keys, const_dnnl_memory_desc_t values, const_dnnl_memory_desc_t output,
    const_dnnl_memory_desc_t mask, const_dnnl_memory_desc_t scale, bool invert_scale,
    dnnl_dim_t key_heads, int mask_kind, dnnl_alg_kind_t, dnnl_prop_kind_t,
    const_dnnl_primitive_attr_t, const_dnnl_primitive_attr_t, const_dnnl_primitive_attr_t)
    __asm__("_Z26sdpa_primitive_desc_createPP19dnnl_primitive_descP11dnnl_enginePK16dnnl_memory_desc"
            "S6_S6_S6_S6_S6_bli15dnnl_alg_kind_t16dnnl_prop_kind_tPK19dnnl_primitive_attrSB_SB_");
enum { NO_MASK = 0, CAUSAL_MASK = 2 };

static dnnl_engine_t engine;
static dnnl_stream_t stream;
static dnnl_exec_arg_t arguments[8];
static int argument_count;

CALLBACK(on_allocate, ze_mem_alloc_device_params_t) {
    printf("{\"Allocate\": {\"address\": %zu, \"size\": %zu}}\n", (size_t)**call->ppptr, *call->psize);
}

CALLBACK(on_kernel, ze_kernel_create_params_t) {
    static int saved;
    size_t size = 0;
    CHECK(zeModuleGetNativeBinary(*call->phModule, &size, NULL));
    uint8_t *binary = malloc(size);
    CHECK(zeModuleGetNativeBinary(*call->phModule, &size, binary));
    char path[32];
    snprintf(path, sizeof path, "%d.bin", saved++);
    FILE *file = fopen(path, "wb");
    CHECK(!file || fwrite(binary, 1, size, file) != size || fclose(file));
    free(binary);
    printf("{\"Kernel\": {\"kernel\": %zu, \"name\": \"%s\", \"file\": \"%s\"}}\n",
        (size_t)**call->pphKernel, (*call->pdesc)->pKernelName, path);
}

static void print_bytes(const uint8_t *bytes, size_t size) {
    if (!bytes) return (void)printf("null");
    for (size_t i = 0; i < size; i++) printf("%c%d", i ? ',' : '[', bytes[i]);
    printf("]");
}

CALLBACK(on_argument, ze_kernel_set_argument_value_params_t) {
    printf("{\"Argument\": {\"kernel\": %zu, \"index\": %u, \"size\": %zu, \"value\": ",
        (size_t)*call->phKernel, *call->pargIndex, *call->pargSize);
    print_bytes(*call->ppArgValue, *call->pargSize);
    printf("}}\n");
}

CALLBACK(on_group_size, ze_kernel_set_group_size_params_t) {
    printf("{\"GroupSize\": {\"kernel\": %zu, \"size\": [%u, %u, %u]}}\n", (size_t)*call->phKernel,
        *call->pgroupSizeX, *call->pgroupSizeY, *call->pgroupSizeZ);
}

CALLBACK(on_launch, ze_command_list_append_launch_kernel_params_t) {
    const ze_group_count_t *groups = *call->ppLaunchFuncArgs;
    printf("{\"Launch\": {\"kernel\": %zu, \"groups\": [%u, %u, %u]}}\n", (size_t)*call->phKernel,
        groups->groupCountX, groups->groupCountY, groups->groupCountZ);
}

CALLBACK(on_copy, ze_command_list_append_memory_copy_params_t) {
    printf("{\"Copy\": {\"to\": %zu, \"from\": %zu, \"size\": %zu}}\n", (size_t)*call->pdstptr,
        (size_t)*call->psrcptr, *call->psize);
}

CALLBACK(on_fill, ze_command_list_append_memory_fill_params_t) {
    printf("{\"Fill\": {\"address\": %zu, \"size\": %zu, \"pattern\": ", (size_t)*call->pptr, *call->psize);
    print_bytes(*call->ppattern, *call->ppattern_size);
    printf("}}\n");
}

static void start_tracing(void) {
    zel_tracer_handle_t tracer;
    zel_core_callbacks_t callbacks = {
        .Mem.pfnAllocDeviceCb = on_allocate,
        .Kernel.pfnCreateCb = on_kernel,
        .Kernel.pfnSetArgumentValueCb = on_argument,
        .Kernel.pfnSetGroupSizeCb = on_group_size,
        .CommandList.pfnAppendLaunchKernelCb = on_launch,
        .CommandList.pfnAppendMemoryCopyCb = on_copy,
        .CommandList.pfnAppendMemoryFillCb = on_fill,
    };
    CHECK(zeInit(0));
    CHECK(zelTracerCreate(&(zel_tracer_desc_t){.pUserData = &callbacks}, &tracer));
    CHECK(zelTracerSetEpilogues(tracer, &callbacks));
    CHECK(zelTracerSetEnabled(tracer, true));
}

static dnnl_memory_desc_t describe(int rank, dnnl_dims_t dims, dnnl_data_type_t type, dnnl_format_tag_t order) {
    dnnl_memory_desc_t description;
    CHECK(dnnl_memory_desc_create_with_tag(&description, rank, dims, type, order));
    return description;
}

// Allocates the next argument of the operation.
static dnnl_memory_t tensor(const char *name, int role, const_dnnl_memory_desc_t description) {
    dnnl_memory_t memory;
    void *address;
    CHECK(dnnl_memory_create(&memory, description, engine, DNNL_MEMORY_ALLOCATE));
    CHECK(dnnl_memory_get_data_handle(memory, &address));
    printf("{\"Tensor\": {\"name\": \"%s\", \"address\": %zu}}\n", name, (size_t)address);
    arguments[argument_count++] = (dnnl_exec_arg_t){role, memory};
    return memory;
}

static void run(dnnl_primitive_desc_t description) {
    dnnl_primitive_t primitive;
    CHECK(dnnl_primitive_create(&primitive, description));
    CHECK(dnnl_primitive_execute(primitive, stream, argument_count, arguments));
    argument_count = 0;
}

// Marks the operation itself, apart from the reorders around it.
static void execute(dnnl_primitive_desc_t description) {
    printf("\"Begin\"\n");
    run(description);
    printf("\"End\"\n");
}

static void matmul(dnnl_data_type_t type, long m, long n, long k, bool has_bias, dnnl_format_tag_t order) {
    dnnl_memory_desc_t left = describe(2, DIMS(m, k), type, dnnl_ab), right = describe(2, DIMS(k, n), type, order);
    dnnl_memory_desc_t output = describe(2, DIMS(m, n), type, dnnl_ab), bias = describe(2, DIMS(1, n), type, dnnl_ab);
    dnnl_primitive_desc_t description;
    CHECK(dnnl_matmul_primitive_desc_create(&description, engine, left, right, has_bias ? bias : NULL, output, NULL));
    tensor("input", DNNL_ARG_SRC, left);
    tensor("weights", DNNL_ARG_WEIGHTS, right);
    tensor("output", DNNL_ARG_DST, output);
    if (has_bias) tensor("bias", DNNL_ARG_BIAS, bias);
    execute(description);
}

static void int4_matmul(dnnl_data_type_t type, long m, long n, long k, long group) {
    dnnl_memory_desc_t left = describe(2, DIMS(m, k), type, dnnl_ab), right = describe(2, DIMS(k, n), dnnl_s4, dnnl_ba);
    dnnl_memory_desc_t output = describe(2, DIMS(m, n), type, dnnl_ab);
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    CHECK(dnnl_primitive_attr_create(&attributes));
    CHECK(dnnl_primitive_attr_set_scales(attributes, DNNL_ARG_WEIGHTS, 3, 2, DIMS(group, 1), dnnl_f16));
    CHECK(dnnl_primitive_attr_set_fpmath_mode_v2(attributes, type == dnnl_f16 ? dnnl_fpmath_mode_f16 : dnnl_fpmath_mode_bf16, true));
    CHECK(dnnl_matmul_primitive_desc_create(&description, engine, left, right, NULL, output, attributes));
    tensor("input", DNNL_ARG_SRC, left);
    tensor("weights", DNNL_ARG_WEIGHTS, right);
    tensor("scales", DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, describe(2, DIMS(k / group, n), dnnl_f16, dnnl_ab));
    tensor("output", DNNL_ARG_DST, output);
    execute(description);
}

static dnnl_primitive_desc_t reorder(const_dnnl_memory_desc_t source, const_dnnl_memory_desc_t destination) {
    dnnl_primitive_desc_t description;
    CHECK(dnnl_reorder_primitive_desc_create(&description, source, engine, destination, engine, NULL));
    return description;
}

// Gives a copy of the tensor `name` in the layout `wanted`.
static dnnl_memory_t reordered(const char *name, const_dnnl_memory_desc_t plain, const_dnnl_memory_desc_t wanted) {
    tensor(name, DNNL_ARG_FROM, plain);
    dnnl_memory_t copy = tensor("reordered", DNNL_ARG_TO, wanted);
    run(reorder(plain, wanted));
    return copy;
}

// oneDNN chooses every layout, as it would inside a network. The reorders are no part of its cost.
static void convolution(dnnl_data_type_t type, long batch, long channels, long side, long filters, long taps, long groups) {
    dnnl_dims_t input = {batch, channels, side, side}, output = {batch, filters, side, side};
    dnnl_dims_t grouped = {groups, filters / groups, channels / groups, taps, taps}, padding = {taps / 2, taps / 2};
    int rank = groups > 1 ? 5 : 4;
    dnnl_dim_t *weights = grouped + 5 - rank;
    dnnl_primitive_desc_t description;
    CHECK(dnnl_convolution_forward_primitive_desc_create(&description, engine, dnnl_forward_inference,
        dnnl_convolution_direct, describe(4, input, type, dnnl_format_tag_any),
        describe(rank, weights, type, dnnl_format_tag_any), NULL,
        describe(4, output, type, dnnl_format_tag_any), DIMS(1, 1), NULL, padding, padding, NULL));
    dnnl_memory_t images = reordered("input", describe(4, input, type, dnnl_nhwc),
        dnnl_primitive_desc_query_md(description, dnnl_query_src_md, 0));
    dnnl_memory_t bank = reordered("weights", describe(rank, weights, type, groups > 1 ? dnnl_abcde : dnnl_abcd),
        dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0));

    const_dnnl_memory_desc_t chosen = dnnl_primitive_desc_query_md(description, dnnl_query_dst_md, 0);
    dnnl_memory_t result = tensor("result", DNNL_ARG_DST, chosen);
    arguments[argument_count++] = (dnnl_exec_arg_t){DNNL_ARG_SRC, images};
    arguments[argument_count++] = (dnnl_exec_arg_t){DNNL_ARG_WEIGHTS, bank};
    execute(description);

    dnnl_memory_desc_t plain = describe(4, output, type, dnnl_nhwc);
    arguments[argument_count++] = (dnnl_exec_arg_t){DNNL_ARG_FROM, result};
    tensor("output", DNNL_ARG_TO, plain);
    run(reorder(chosen, plain));
}

static void transpose(long rows, long columns) {
    dnnl_memory_desc_t input = describe(2, DIMS(rows, columns), dnnl_f16, dnnl_ab);
    dnnl_memory_desc_t output = describe(2, DIMS(rows, columns), dnnl_f16, dnnl_ba);
    tensor("input", DNNL_ARG_FROM, input);
    tensor("output", DNNL_ARG_TO, output);
    execute(reorder(input, output));
}

static void attention(long heads, long key_heads, long queries, long keys, long size, bool is_causal) {
    dnnl_memory_desc_t q = describe(4, DIMS(1, heads, queries, size), dnnl_f16, dnnl_abcd);
    dnnl_memory_desc_t k = describe(4, DIMS(1, key_heads, size, keys), dnnl_f16, dnnl_abdc);
    dnnl_memory_desc_t v = describe(4, DIMS(1, key_heads, keys, size), dnnl_f16, dnnl_abcd);
    dnnl_memory_desc_t scale = describe(1, DIMS(1), dnnl_f16, dnnl_a);
    dnnl_primitive_desc_t description;
    CHECK(sdpa_create(&description, engine, q, k, v, q, NULL, scale, false, key_heads,
        is_causal ? CAUSAL_MASK : NO_MASK, dnnl_softmax_accurate, dnnl_forward_inference, NULL, NULL, NULL));
    tensor("input", DNNL_ARG_SRC_0, q);
    tensor("keys", DNNL_ARG_SRC_1, k);
    tensor("values", DNNL_ARG_SRC_2, v);
    tensor("scale", DNNL_ARG_SCALE, scale);
    tensor("output", DNNL_ARG_DST, q);
    execute(description);
}

static void softmax(long rows, long columns) {
    dnnl_memory_desc_t matrix = describe(2, DIMS(rows, columns), dnnl_f16, dnnl_ab);
    dnnl_primitive_desc_t description;
    CHECK(dnnl_softmax_forward_primitive_desc_create(&description, engine, dnnl_forward_inference,
        dnnl_softmax_accurate, matrix, matrix, 1, NULL));
    tensor("input", DNNL_ARG_SRC, matrix);
    tensor("output", DNNL_ARG_DST, matrix);
    execute(description);
}

static void layer_norm(long rows, long columns) {
    dnnl_memory_desc_t matrix = describe(2, DIMS(rows, columns), dnnl_f16, dnnl_ab);
    dnnl_primitive_desc_t description;
    CHECK(dnnl_layer_normalization_forward_primitive_desc_create(&description, engine,
        dnnl_forward_inference, matrix, matrix, NULL, 1e-5f, 0, NULL));
    tensor("input", DNNL_ARG_SRC, matrix);
    tensor("output", DNNL_ARG_DST, matrix);
    execute(description);
}

static dnnl_data_type_t type_named(const char *name) {
    if (!strcmp(name, "f32")) return dnnl_f32;
    return strcmp(name, "bf16") ? dnnl_f16 : dnnl_bf16;
}

int main(int argc, char **argv) {
    long n[8] = {0};
    for (int i = 2; i < argc && i < 10; i++) n[i - 2] = atol(argv[i]);
    start_tracing();
    CHECK(dnnl_engine_create(&engine, dnnl_gpu, 0));
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_in_order));
    if (!strcmp(argv[1], "matmul") || !strcmp(argv[1], "linear")) {
        matmul(type_named(argv[2]), n[1], n[2], n[3], n[4], strcmp(argv[1], "linear") ? dnnl_ab : dnnl_ba);
    } else if (!strcmp(argv[1], "int4")) {
        int4_matmul(type_named(argv[2]), n[1], n[2], n[3], n[4]);
    } else if (!strcmp(argv[1], "conv")) {
        convolution(type_named(argv[2]), n[1], n[2], n[3], n[4], n[5], n[6]);
    } else if (!strcmp(argv[1], "attention")) {
        attention(n[0], n[1], n[2], n[3], n[4], n[5]);
    } else if (!strcmp(argv[1], "softmax")) {
        softmax(n[0], n[1]);
    } else if (!strcmp(argv[1], "layer-norm")) {
        layer_norm(n[0], n[1]);
    } else {
        CHECK(strcmp(argv[1], "transpose"));
        transpose(n[0], n[1]);
    }
    // oneDNN's process-wide caches crash at an ordinary exit on the simulated driver.
    fflush(stdout);
    _exit(0);
}
