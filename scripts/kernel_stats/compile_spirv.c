// Creates a compute pipeline from each SPIR-V file, on the first Vulkan device, and runs nothing.
//
//   compile_spirv FILE CONSTANTS [FILE CONSTANTS ...]
//
// CONSTANTS are the values of the specialisation constants from id 0 on, with commas between. A shader may use BINDINGS
// storage buffers in set 0, PUSH_BYTES of push constants, and any feature of Vulkan 1.3 that the device has.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vulkan/vulkan_core.h"

enum { BINDINGS = 8, PUSH_BYTES = 128, MAX_CONSTANTS = 16 };

static void check(VkResult result, const char *what) {
    if (result >= VK_SUCCESS) return;
    fprintf(stderr, "error: cannot %s (VkResult %d)\n", what, result);
    exit(EXIT_FAILURE);
}

static VkDevice open_device(void) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo instance_info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pApplicationInfo = &application,
    };
    VkInstance instance;
    check(vkCreateInstance(&instance_info, NULL, &instance), "start Vulkan");
    uint32_t count = 1;
    VkPhysicalDevice adapter;
    check(vkEnumeratePhysicalDevices(instance, &count, &adapter), "list the devices");
    check(count ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED, "find a device");

    VkPhysicalDeviceVulkan13Features v13 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &v13};
    VkPhysicalDeviceVulkan11Features v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
    VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v11};
    vkGetPhysicalDeviceFeatures2(adapter, &features);

    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueCount = 1,
        .pQueuePriorities = &priority,
    };
    VkDeviceCreateInfo device_info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
    };
    VkDevice device;
    check(vkCreateDevice(adapter, &device_info, NULL, &device), "open the device");
    return device;
}

static VkPipelineLayout create_layout(VkDevice device) {
    VkDescriptorSetLayoutBinding bindings[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++) {
        bindings[i] = (VkDescriptorSetLayoutBinding){
            .binding = i,
            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .descriptorCount = 1,
            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
        };
    }
    VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = BINDINGS,
        .pBindings = bindings,
    };
    VkDescriptorSetLayout set;
    check(vkCreateDescriptorSetLayout(device, &set_info, NULL, &set), "create the set layout");

    VkPushConstantRange push = {.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = PUSH_BYTES};
    VkPipelineLayoutCreateInfo layout_info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &set,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges = &push,
    };
    VkPipelineLayout layout;
    check(vkCreatePipelineLayout(device, &layout_info, NULL, &layout), "create the pipeline layout");
    return layout;
}

static VkShaderModule load_module(VkDevice device, const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint32_t *code = size > 0 ? malloc(size) : NULL;
    if (!code || fseek(file, 0, SEEK_SET) != 0 || fread(code, size, 1, file) != 1) {
        fprintf(stderr, "error: cannot read %s\n", path);
        exit(EXIT_FAILURE);
    }
    fclose(file);

    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code};
    VkShaderModule module;
    check(vkCreateShaderModule(device, &info, NULL, &module), "create a shader module");
    free(code);
    return module;
}

static void compile(VkDevice device, VkPipelineLayout layout, const char *path, char *constants) {
    uint32_t values[MAX_CONSTANTS];
    VkSpecializationMapEntry entries[MAX_CONSTANTS];
    uint32_t count = 0;
    for (char *text = strtok(constants, ","); text && count < MAX_CONSTANTS; text = strtok(NULL, ",")) {
        values[count] = strtoul(text, NULL, 10);
        entries[count] = (VkSpecializationMapEntry){count, count * sizeof *values, sizeof *values};
        count++;
    }
    VkSpecializationInfo specialisation = {count, entries, count * sizeof *values, values};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {
            .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
            .stage = VK_SHADER_STAGE_COMPUTE_BIT,
            .module = load_module(device, path),
            .pName = "main",
            .pSpecializationInfo = &specialisation,
        },
        .layout = layout,
    };
    VkPipeline pipeline;
    check(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline), "create a pipeline");
}

int main(int count, char **arguments) {
    VkDevice device = open_device();
    VkPipelineLayout layout = create_layout(device);
    for (int i = 1; i + 1 < count; i += 2) compile(device, layout, arguments[i], arguments[i + 1]);
    return EXIT_SUCCESS;
}
