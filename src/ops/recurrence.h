#pragma once

#include <array>

#include "ops/query.h"

namespace narrowcast::ops {

/// One direction of a recurrent layer, after its input has been multiplied by its weights. It is
/// what LSTM, GRU, RNN and PackedLSTM expand into: a Recurrence node, whose attributes hold this.
struct Recurrence {
  enum Operand : uint8_t {
    /// [steps, sequences, gates * size], or [rows, gates * size] if the sequences are packed.
    kProjected,
    /// [size, gates * size].
    kWeights,
    /// The rest are optional, but for the lengths of packed sequences.
    kLengths,
    kHidden,
    kCell,
    /// An LSTM's peepholes for its input, forget and output gates. For a GRU that resets its
    /// candidate's product, that product's bias.
    kExtra,
  };
  enum Result : uint8_t { kHiddenRows, kLastHidden, kLastCell, kCellRows };

  /// One of ONNX's, with its parameters filled in.
  struct Activation {
    std::string name;
    float alpha = 0;
    float beta = 0;
  };

  int64_t size = 0;
  /// Where each gate lies among the columns, in units of `size`: an LSTM's input, forget, candidate
  /// and output, a GRU's update, reset and candidate, or the one of a plain RNN.
  Dims gates;
  std::vector<Activation> activations;
  /// Bounds the argument of each activation but that of an LSTM's cell.
  std::optional<float> clip;
  /// An LSTM's `input_forget`, or a GRU's `linear_before_reset`.
  bool variant = false;
  bool reverse = false;
  /// The sequences lie end to end.
  bool packed = false;
  bool per_sequence = false;
  /// Each step rounds the hidden state to 8 bits, over its range, before multiplying it.
  bool quantizes_state = false;

  bool is_lstm() const { return gates.size() == 4; }
  bool is_gru() const { return gates.size() == 3; }

  static Recurrence from(const ir::Attributes& attributes);
  ir::Attributes attributes() const;
};

/// The activations of a node with ONNX's attributes `activations`, `activation_alpha` and
/// `activation_beta`, or `defaults` for each direction if it names none.
std::vector<Recurrence::Activation> activations_of(const ir::Attributes& attributes,
                                                   std::span<const std::string_view> defaults,
                                                   size_t directions);

}  // namespace narrowcast::ops
