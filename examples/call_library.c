// Calls a compiled library through its header. It needs nothing else of opsmith's:
//
//   opsmith compile 'relu(matmul(f32[2,3], const f32[3,2]))' -o model.so
//   cc -I. examples/call_library.c ./model.so -o call_library && ./call_library
#include <stdio.h>

#include "model.h"

int main(void) {
  const float weights[3][2] = {{1, -1}, {2, -2}, {3, 2}};
  const float x[2][3] = {{1, 2, 3}, {4, 5, 6}};
  float y[2][2];

  // model.h lists the tensors in the order of these arrays, and so does model_info().
  const void* constants[] = {weights};
  const void* inputs[] = {x};
  void* outputs[] = {y};
  const opsmith_info* info = model_info();
  if (info->constant_count != 1 || info->constants[0]->bytes != sizeof weights ||
      info->input_count != 1 || info->inputs[0]->bytes != sizeof x) {
    fprintf(stderr, "model.so was compiled from another workload\n");
    return 1;
  }

  opsmith_context* context = NULL;
  opsmith_status status = model_create(constants, NULL, &context);
  if (status == OPSMITH_OK) status = model_run(context, inputs, outputs, NULL);
  model_destroy(context);
  if (status != OPSMITH_OK) {
    fprintf(stderr, "%s\n", model_error());
    return 1;
  }
  printf("%s = [[%g, %g], [%g, %g]]\n", info->outputs[0]->name, y[0][0], y[0][1], y[1][0], y[1][1]);
  return 0;
}
