// A Vulkan layer that saves what the driver makes of each compute pipeline, through
// VK_KHR_pipeline_executable_properties. It serves one instance and one device at a time.
//
// Pipelines are numbered from 0 in the order of their creation. Each gets a folder of that name with:
//   log          what the driver printed while it compiled, which is where Asahi puts its machine code
//   NAME.txt     each internal representation, under the driver's name for it
//   statistics   a name, a tab and a value on each line; it exists only if the pipeline compiled
//
// A layer has no arguments, so the environment variable MINKE_CAPTURE_FOLDER says where the folders go.
//
// It turns robust buffer access off, whatever the application asks for. Shipped kernels run without it, and an edited
// kernel is counted as it would ship.

#define _GNU_SOURCE
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vulkan/vk_layer.h"

static PFN_vkGetInstanceProcAddr next_instance_proc_addr;
static PFN_vkGetDeviceProcAddr next_device_proc_addr;
static VkInstance current_instance;

// The next layer's, or the driver's, version of a device function.
#define NEXT(device, function) ((PFN_##function)next_device_proc_addr(device, #function))

// Held while a pipeline compiles, since all threads share the redirected stdout and stderr.
static pthread_mutex_t compile_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned pipeline_count;

static _Noreturn void fail(const char *what) {
    perror(what);
    _exit(EXIT_FAILURE);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) fail("error: the capture layer cannot allocate");
    return memory;
}

// The first structure of a type in a pNext chain, or NULL.
static void *find_in_chain(const void *chain, VkStructureType type) {
    const VkBaseInStructure *entry = chain;
    while (entry && entry->sType != type) entry = entry->pNext;
    return (void *)entry;
}

// Opens a file in the folder of the pipeline that is being compiled.
static FILE *create_file(const char *name, const char *suffix) {
    char path[PATH_MAX];
    int folder_length = snprintf(path, sizeof path, "%s/%u", getenv("MINKE_CAPTURE_FOLDER"), pipeline_count);
    mkdir(path, 0777);
    snprintf(path + folder_length, sizeof path - folder_length, "/%s%s", name, suffix);
    FILE *file = fopen(path, "w");
    if (!file) fail(path);
    return file;
}

static void close_file(FILE *file) {
    if (ferror(file) || fclose(file) != 0) fail("error: the capture layer cannot write");
}

static void save_representations(VkDevice device, const VkPipelineExecutableInfoKHR *executable) {
    PFN_vkGetPipelineExecutableInternalRepresentationsKHR query =
        NEXT(device, vkGetPipelineExecutableInternalRepresentationsKHR);

    // Three queries: for their number, their sizes and their text.
    uint32_t count = 0;
    query(device, executable, &count, NULL);
    VkPipelineExecutableInternalRepresentationKHR *texts = allocate(count, sizeof *texts);
    for (uint32_t i = 0; i < count; i++) {
        texts[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    }
    query(device, executable, &count, texts);
    for (uint32_t i = 0; i < count; i++) texts[i].pData = allocate(texts[i].dataSize + 1, 1);
    query(device, executable, &count, texts);

    for (uint32_t i = 0; i < count; i++) {
        FILE *file = create_file(texts[i].name, ".txt");
        fputs(texts[i].pData, file);
        close_file(file);
        free(texts[i].pData);
    }
    free(texts);
}

static double value_of(const VkPipelineExecutableStatisticKHR *statistic) {
    switch (statistic->format) {
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return statistic->value.b32;
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR: return statistic->value.i64;
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR: return statistic->value.u64;
        default: return statistic->value.f64;
    }
}

static void save_statistics(VkDevice device, const VkPipelineExecutableInfoKHR *executable) {
    VkPipelineInfoKHR pipeline = {.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = executable->pipeline};
    VkPipelineExecutablePropertiesKHR properties = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
    uint32_t executable_count = 1;
    NEXT(device, vkGetPipelineExecutablePropertiesKHR)(device, &pipeline, &executable_count, &properties);

    PFN_vkGetPipelineExecutableStatisticsKHR query = NEXT(device, vkGetPipelineExecutableStatisticsKHR);
    uint32_t count = 0;
    query(device, executable, &count, NULL);
    VkPipelineExecutableStatisticKHR *statistics = allocate(count, sizeof *statistics);
    for (uint32_t i = 0; i < count; i++) statistics[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    query(device, executable, &count, statistics);

    FILE *file = create_file("statistics", "");
    fprintf(file, "Subgroup size\t%" PRIu32 "\n", properties.subgroupSize);
    for (uint32_t i = 0; i < count; i++) fprintf(file, "%s\t%.17g\n", statistics[i].name, value_of(&statistics[i]));
    close_file(file);
    free(statistics);
}

// Creates a pipeline with stdout and stderr going to its log. No cache is passed on, since a hit compiles nothing.
static VkResult compile_with_log(VkDevice device, const VkComputePipelineCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkPipeline *pipeline) {
    FILE *log = create_file("log", "");
    fflush(NULL);
    int saved_stdout = dup(STDOUT_FILENO);
    int saved_stderr = dup(STDERR_FILENO);
    dup2(fileno(log), STDOUT_FILENO);
    dup2(fileno(log), STDERR_FILENO);

    VkResult result = NEXT(device, vkCreateComputePipelines)(device, VK_NULL_HANDLE, 1, info, allocator, pipeline);

    fflush(NULL);
    dup2(saved_stdout, STDOUT_FILENO);
    dup2(saved_stderr, STDERR_FILENO);
    close(saved_stdout);
    close(saved_stderr);
    close_file(log);
    return result;
}

static VkResult capture_pipeline(VkDevice device, VkComputePipelineCreateInfo info,
                                 const VkAllocationCallbacks *allocator, VkPipeline *pipeline) {
    const VkPipelineCreateFlags capture =
        VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR | VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    info.flags |= capture;
    // Where this structure is present, the driver ignores `info.flags`.
    VkPipelineCreateFlags2CreateInfo *flags2 =
        find_in_chain(info.pNext, VK_STRUCTURE_TYPE_PIPELINE_CREATE_FLAGS_2_CREATE_INFO);
    if (flags2) flags2->flags |= capture;

    VkResult result = compile_with_log(device, &info, allocator, pipeline);
    if (result != VK_SUCCESS) return result;

    // A compute pipeline has one executable.
    VkPipelineExecutableInfoKHR executable = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
        .pipeline = *pipeline,
        .executableIndex = 0,
    };
    save_representations(device, &executable);
    save_statistics(device, &executable);
    return VK_SUCCESS;
}

static VkResult layer_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                               const VkComputePipelineCreateInfo *infos,
                                               const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    (void)cache;
    VkResult overall = VK_SUCCESS;
    pthread_mutex_lock(&compile_lock);
    for (uint32_t i = 0; i < count; i++) {
        VkResult result = capture_pipeline(device, infos[i], allocator, &pipelines[i]);
        if (result != VK_SUCCESS) overall = result;
        pipeline_count++;
    }
    pthread_mutex_unlock(&compile_lock);
    return overall;
}

// Edits the application's own structures: copying a pNext chain would need the size of every type in it.
static void turn_off_robust_access(const VkDeviceCreateInfo *info) {
    VkPhysicalDeviceFeatures *features = (VkPhysicalDeviceFeatures *)info->pEnabledFeatures;
    if (features) features->robustBufferAccess = VK_FALSE;

    VkPhysicalDeviceFeatures2 *features2 = find_in_chain(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    if (features2) features2->features.robustBufferAccess = VK_FALSE;

    VkPhysicalDeviceRobustness2FeaturesEXT *robustness2 =
        find_in_chain(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT);
    if (robustness2) robustness2->robustBufferAccess2 = VK_FALSE;
}

static VkResult layer_vkCreateDevice(VkPhysicalDevice physical_device, const VkDeviceCreateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkDevice *device) {
    VkLayerDeviceCreateInfo *link = find_in_chain(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) {
        link = find_in_chain(link->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    }
    PFN_vkCreateDevice create_device =
        (PFN_vkCreateDevice)link->u.pLayerInfo->pfnNextGetInstanceProcAddr(current_instance, "vkCreateDevice");
    next_device_proc_addr = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;

    turn_off_robust_access(info);

    const char *extensions[info->enabledExtensionCount + 1];
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) extensions[i] = info->ppEnabledExtensionNames[i];
    extensions[info->enabledExtensionCount] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
        .pNext = (void *)info->pNext,
        .pipelineExecutableInfo = VK_TRUE,
    };
    VkDeviceCreateInfo extended = *info;
    extended.pNext = &feature;
    extended.enabledExtensionCount++;
    extended.ppEnabledExtensionNames = extensions;
    return create_device(physical_device, &extended, allocator, device);
}

static VkResult layer_vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                       VkInstance *instance) {
    VkLayerInstanceCreateInfo *link = find_in_chain(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) {
        link = find_in_chain(link->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    }
    next_instance_proc_addr = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;

    PFN_vkCreateInstance create_instance = (PFN_vkCreateInstance)next_instance_proc_addr(NULL, "vkCreateInstance");
    VkResult result = create_instance(info, allocator, instance);
    if (result == VK_SUCCESS) current_instance = *instance;
    return result;
}

#define INTERCEPT(name, function) \
    if (strcmp(name, #function) == 0) return (PFN_vkVoidFunction)layer_##function

static PFN_vkVoidFunction layer_vkGetDeviceProcAddr(VkDevice device, const char *name) {
    INTERCEPT(name, vkGetDeviceProcAddr);
    INTERCEPT(name, vkCreateComputePipelines);
    return next_device_proc_addr(device, name);
}

static PFN_vkVoidFunction layer_vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    INTERCEPT(name, vkGetInstanceProcAddr);
    INTERCEPT(name, vkGetDeviceProcAddr);
    INTERCEPT(name, vkCreateInstance);
    INTERCEPT(name, vkCreateDevice);
    return next_instance_proc_addr ? next_instance_proc_addr(instance, name) : NULL;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = layer_vkGetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = layer_vkGetDeviceProcAddr;
    return VK_SUCCESS;
}
