// Answers one request from an exported model, with TensorFlow's C library
// alone.
//
//   serve FOLDER INPUT OUTPUT [--ops LIBRARY] ID...
//
// The model takes a vector of int64 IDs and gives floats. `saved_model_cli
// show` lists the names of the tensors, less their ":0". A frozen model needs
// no --ops.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static void Check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static TF_Output Find(TF_Graph* graph, const char* name) {
  const TF_Output tensor = {TF_GraphOperationByName(graph, name), 0};
  if (tensor.oper != NULL) return tensor;
  fprintf(stderr, "The model has no op \"%s\".\n", name);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fprintf(stderr, "usage: serve FOLDER INPUT OUTPUT [--ops LIBRARY] ID...\n");
    return 2;
  }
  TF_Status* const status = TF_NewStatus();
  int first = 4;
  if (argc > 5 && strcmp(argv[4], "--ops") == 0) {
    TF_LoadLibrary(argv[5], status);
    Check(status);
    first = 6;
  }

  const char* const tag = "serve";
  TF_Graph* const graph = TF_NewGraph();
  TF_Session* const session = TF_LoadSessionFromSavedModel(
      TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  Check(status);

  const int64_t count = argc - first;
  TF_Tensor* ids =
      TF_AllocateTensor(TF_INT64, &count, 1, count * sizeof(int64_t));
  for (int64_t i = 0; i < count; ++i)
    ((int64_t*)TF_TensorData(ids))[i] = strtoll(argv[first + i], NULL, 10);

  const TF_Output input = Find(graph, argv[2]), output = Find(graph, argv[3]);
  TF_Tensor* answer;
  TF_SessionRun(session, NULL, &input, &ids, 1, &output, &answer, 1, NULL, 0,
                NULL, status);
  Check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(answer); ++i)
    printf("%.9g\n", ((const float*)TF_TensorData(answer))[i]);

  TF_DeleteSession(session, status);
  Check(status);
  return 0;
}
