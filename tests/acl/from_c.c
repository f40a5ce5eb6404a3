// A C client that is not linked with the layer: as frameworks do, it opens the vendor's three
// libraries by name and looks each function up in the one that the vendor has it in.
#include <acl/acl.h>
#include <aclnnop/aclnn_dropout_v3.h>
#include <dlfcn.h>
#include <stdlib.h>

static void* find(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW);
  void* function = handle != NULL ? dlsym(handle, name) : NULL;
  if (function == NULL) {
    puts(dlerror());
    exit(1);
  }
  return function;
}

#define FROM(library, name) ((__typeof__(&(name)))find(FOLDER "/lib" library ".so", #name))

int main(void) {
  const int64_t count = 8;
  const int64_t mask_bytes = 16;
  float values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  uint8_t bits[16];
  uint64_t bytes = 0;
  aclOpExecutor* executor = NULL;
  aclTensor* x = FROM("nnopbase", aclCreateTensor)(&count, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND,
                                                   &count, 1, values);
  aclTensor* mask = FROM("nnopbase", aclCreateTensor)(&mask_bytes, 1, ACL_UINT8, NULL, 0,
                                                      ACL_FORMAT_ND, &mask_bytes, 1, bits);
  if (FROM("ascendcl", aclrtSetDevice)(0) ||
      FROM("opapi", aclnnDropoutV3GetWorkspaceSize)(x, NULL, 0.5, 1234, 0, x, mask, &bytes,
                                                    &executor) ||
      FROM("opapi", aclnnDropoutV3)(NULL, 0, executor, NULL) ||
      FROM("ascendcl", aclrtSynchronizeStream)(NULL)) {
    puts(FROM("ascendcl", aclGetRecentErrMsg)());
    return 1;
  }
  for (int i = 0; i < count; ++i) printf("%g ", values[i]);
  printf("mask %x on %s\n", bits[0], FROM("ascendcl", aclrtGetSocName)());
  return 0;
}
