// Continues a text with a language model, with no Python. Its keys and values grow in the session.
// ../generate.py shows how to export the model.
//
//   hal compile model.onnx --c build --extent batch_size=1 --state 'present.*=past_key_values.*'
//   cc generate.c -Ibuild -Lbuild -lmodel -Wl,-rpath,build -o generate
//   ./generate 64 55 23066 314    # how many tokens to write, and the ids of the prompt's
//
// It prints the tokens' ids, which the model's tokenizer turns into text.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { LONGEST = 4096, INPUTS = 3 };

static int64_t tokens[LONGEST], positions[LONGEST], mask[LONGEST];

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "generate: %s\n", complaint);
  exit(1);
}

static void check(model_status status) { require(status == MODEL_OK, model_describe(status)); }

// Feeds the tokens from `seen` up to `length`, and gives the likeliest one after them.
static int64_t next_token(model_session* session, int64_t seen, int64_t length) {
  const int64_t fresh[] = {1, length - seen}, all[] = {1, length};
  model_tensor inputs[INPUTS], logits;
  for (int k = 0; model_input(k); ++k) {
    const char* name = model_input(k)->name;
    const int64_t* from = strcmp(name, "position_ids") ? tokens : positions;
    inputs[k] = strcmp(name, "attention_mask") ? (model_tensor){from + seen, 8 * fresh[1], fresh, 2}
                                               : (model_tensor){mask, 8 * length, all, 2};
  }
  check(model_session_evaluate(session, inputs));
  check(model_session_output(session, 0, &logits));

  const int64_t words = logits.shape[logits.rank - 1];
  const float* scores = (const float*)logits.data + logits.bytes / sizeof(float) - words;
  int64_t best = 0;
  for (int64_t k = 1; k < words; ++k) {
    if (scores[k] > scores[best]) best = k;
  }
  return best;
}

int main(int count, char** arguments) {
  require(count > 2, "give the number of tokens to write, and the ids of a prompt");
  const int prompt = count - 2, wanted = atoi(arguments[1]);
  require(wanted <= LONGEST - prompt, "the text would be too long");
  require(!model_input(INPUTS), "the model must take only ids, their positions and a mask");
  for (int k = 0; k < LONGEST; ++k) positions[k] = k, mask[k] = 1;
  for (int k = 0; k < prompt; ++k) tokens[k] = atoll(arguments[2 + k]);

  model_handle* network;
  model_session* session;
  check(model_open(0, &network));
  check(model_session_open(network, &session));
  for (int seen = 0, length = prompt; length < prompt + wanted; seen = length++) {
    tokens[length] = next_token(session, seen, length);
    printf("%lld\n", (long long)tokens[length]);
  }
  model_session_close(session);
  model_close(network);
}
