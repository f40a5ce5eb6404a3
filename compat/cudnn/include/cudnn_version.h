/* The cuDNN release whose interface this layer follows. */
#pragma once

#define CUDNN_MAJOR 9
#define CUDNN_MINOR 19
#define CUDNN_PATCHLEVEL 0
#define CUDNN_VERSION (CUDNN_MAJOR * 10000 + CUDNN_MINOR * 100 + CUDNN_PATCHLEVEL)

/* Tells samedice's headers from NVIDIA's. */
#define SAMEDICE_CUDNN 1
