#pragma once

#include <span>
#include <string>

#include "narrowcast/dtype.h"

// Pieces of C.
namespace narrowcast::targets::c {

/// `text`, which may come from a model, as harmless ASCII for the inside of a comment.
std::string in_comment(std::string_view text);

/// Such as "int8_t" or "float".
std::string_view type_name(DType dtype);

/// A literal that reads back as the same float.
std::string float_literal(float value);

/// A static array that starts with `declaration`, in lines of a readable length.
std::string array_text(std::string_view declaration, std::span<const std::string> items);
std::string array_text(std::string_view declaration, std::span<const int32_t> numbers);

}  // namespace narrowcast::targets::c
