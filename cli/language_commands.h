#pragma once

#include "commands.h"

// The commands for a language model's folder.
namespace narrowcast::cli {

Status generate_command(const Arguments& arguments);
Status convert_language_command(const Arguments& arguments);
Status verify_language_command(const Arguments& arguments);

}  // namespace narrowcast::cli
