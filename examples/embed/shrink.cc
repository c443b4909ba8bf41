// Converts a model to int8, saves it, and runs it on the first sample.
#include <narrowcast/narrowcast.h>

#include <iostream>

namespace nc = narrowcast;

int main(int argc, char** argv) try {
  if (argc != 4) throw nc::Error("usage: shrink MODEL SAMPLES OUTPUT");
  const nc::Model model = nc::Model::load(argv[1]);
  const nc::Samples samples = nc::Samples::open(argv[2], model.inputs());
  const nc::Conversion result =
      nc::convert(model, samples, {.to = nc::Format::kInt8}, {.budget = 0.05});
  std::cout << nc::to_text(result);
  result.save(argv[3]);

  const nc::Session session(nc::Model::load(argv[3]));
  const std::vector<nc::Tensor> outputs = session.run(samples.load(0));
  std::cout << "The first output starts with " << outputs[0].to_vector<float>().at(0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
