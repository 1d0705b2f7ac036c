# frozen_string_literal: true

# Prints those names in TOOLCELL_IMPORTS that are installed. The parent makes its own trial of each.

require_relative "imports"

ENV.fetch("TOOLCELL_IMPORTS").split(",").grep(Toolcell::Imports::NAME).each do |name|
  found = $LOAD_PATH.product(["", ".rb", ".so"]).any? { |folder, ending| File.file?("#{folder}/#{name}#{ending}") }
  found || Gem::Specification.find_by_path(name) ? puts(name) : warn("#{name} is not installed")
end
