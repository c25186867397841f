// Runs one kernel through Level Zero: `client KERNEL.spv`, where the module has
// `kernel void triple(global int *values)`. Nothing here is specific to the bridge.
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                           \
    do {                                                      \
        ze_result_t result = (call);                          \
        if (result != ZE_RESULT_SUCCESS) {                    \
            fprintf(stderr, "%s gave 0x%x\n", #call, result); \
            exit(1);                                          \
        }                                                     \
    } while (0)

int main(int argc, char **argv) {
    static uint8_t spirv[1 << 20];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: client KERNEL.spv\n");
        return 2;
    }
    size_t size = fread(spirv, 1, sizeof spirv, file);
    fclose(file);

    uint32_t one = 1;
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    CHECK(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    CHECK(zeDriverGet(&one, &driver));
    CHECK(zeDeviceGet(driver, &one, &device));
    CHECK(zeDeviceGetProperties(device, &properties));

    ze_context_handle_t context;
    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    CHECK(zeContextCreate(driver, &context_desc, &context));

    ze_module_handle_t module;
    ze_module_desc_t module_desc = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC, .inputSize = size, .pInputModule = spirv};
    CHECK(zeModuleCreate(context, device, &module_desc, &module, NULL));

    ze_kernel_handle_t kernel;
    ze_kernel_desc_t kernel_desc = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "triple"};
    CHECK(zeKernelCreate(module, &kernel_desc, &kernel));

    int values[4] = {1, 2, 3, 4};
    void *buffer;
    ze_device_mem_alloc_desc_t memory_desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    CHECK(zeMemAllocDevice(context, &memory_desc, sizeof values, 64, device, &buffer));

    ze_command_list_handle_t list;
    ze_command_queue_desc_t queue_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                          .flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER};
    ze_group_count_t groups = {2, 1, 1};
    CHECK(zeCommandListCreateImmediate(context, device, &queue_desc, &list));
    CHECK(zeKernelSetGroupSize(kernel, 2, 1, 1));
    CHECK(zeKernelSetArgumentValue(kernel, 0, sizeof buffer, &buffer));
    CHECK(zeCommandListAppendMemoryCopy(list, buffer, values, sizeof values, NULL, 0, NULL));
    CHECK(zeCommandListAppendLaunchKernel(list, kernel, &groups, NULL, 0, NULL));
    CHECK(zeCommandListAppendMemoryCopy(list, values, buffer, sizeof values, NULL, 0, NULL));
    CHECK(zeCommandListHostSynchronize(list, UINT64_MAX));
    printf("%s: %d %d %d %d\n", properties.name, values[0], values[1], values[2], values[3]);

    CHECK(zeCommandListDestroy(list));
    CHECK(zeMemFree(context, buffer));
    CHECK(zeKernelDestroy(kernel));
    CHECK(zeModuleDestroy(module));
    CHECK(zeContextDestroy(context));
    return 0;
}
