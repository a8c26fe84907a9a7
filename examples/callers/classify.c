// Prints the largest element of a model's first output, with no Python.
//
//   hal compile resnet50.onnx --c build --extent batch=1
//   cc classify.c -Ibuild -Lbuild -lmodel -Wl,-rpath,build -o classify
//   ./classify image.raw    # the input's bytes, as NumPy's `tofile` writes them

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "classify: %s\n", complaint);
  exit(1);
}

static void check(model_status status) { require(status == MODEL_OK, model_describe(status)); }

static model_buffer buffer_for(const model_field* field) {
  const model_buffer buffer = {malloc(field->bytes), field->bytes};
  require(buffer.data != NULL, "there is not enough memory");
  return buffer;
}

int main(int count, char** arguments) {
  require(count == 2, "give a file with the input's bytes");
  require(!model_input(1) && !model_output(1), "the model must have one input and one output");
  const model_buffer image = buffer_for(model_input(0)), logits = buffer_for(model_output(0));
  FILE* file = fopen(arguments[1], "rb");
  require(file && fread(image.data, 1, image.bytes, file) == image.bytes, "cannot read the input");
  fclose(file);

  model_handle* network;
  check(model_open(0, &network));
  check(model_evaluate(network, &image, &logits));
  model_close(network);

  const float* scores = logits.data;
  size_t best = 0;
  for (size_t k = 1; k < logits.bytes / sizeof *scores; ++k) {
    if (scores[k] > scores[best]) best = k;
  }
  printf("%s[%zu] = %.9g\n", model_output(0)->name, best, scores[best]);
  free(image.data), free(logits.data);
}
