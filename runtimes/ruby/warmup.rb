# frozen_string_literal: true

# A sample tool, which a child calls before its real call arrives and then removes.
def toolcell_sample(input) = { x: [input["a"], "#{input.size}", 1.5] }

begin
  Kernel.exit
rescue SystemExit
  nil
end
