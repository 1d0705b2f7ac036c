# frozen_string_literal: true

require_relative "members"
require_relative "mixins"

module Toolcell
  module Imports
    # What loading a library did to the rest of Ruby, as steps that can be undone and done again.
    # It raises if there is one that cannot.
    class Changes
      # Three lambdas. A change is not `possible` if the program has taken its place.
      Change = Struct.new(:possible, :show, :hide)

      # `positions` says which of the modules were changed.
      attr_reader :to_a, :files, :positions

      # The block loads the library. It is given the Members of each module.
      def initialize(modules)
        features, gems, variables, generators = $LOADED_FEATURES.dup, Gem.loaded_specs.values, globals, randoms
        members = modules.map { |mod| Members.new(mod) }
        yield members
        mixins = Mixins.take.map { |mixin| change(show: mixin) }
        # RubyGems keeps the parts of itself that it loads on the way.
        @files = ($LOADED_FEATURES - features).grep_v(%r{/rubygems/})
        source = @files.grep(/\.rb\z/).map { |file| File.binread(file) }.join("\n")
        @private_names = source.scan(/private_constant\b.*/).join.scan(/\b[A-Z]\w*/).uniq
        by_module = members.map { |old| module_changes(old, Members.new(old.mod)) }
        @positions = by_module.each_index.select { |position| by_module[position].any? }
        @to_a = [*by_module.flatten(1), *mixins, feature_change(@files), absent_constants(source),
                 *(Gem.loaded_specs.values - gems).map { |spec| gem_change(spec) },
                 *(globals - variables).map { |name| global_change(name) },
                 *(randoms - generators).filter_map { |random| new_seed(random) }]
        # The lambdas above keep this method's variables alive.
        members.clear
      end

      private

      def change(possible: -> { true }, show: -> {}, hide: -> {}) = Change.new(possible, show, hide)

      def module_changes(old, new)
        mod = old.mod
        raise "it mixes a module into #{mod}" unless old.ancestors == new.ancestors

        constants = Members.added(old.constants, new.constants).map do |name, value|
          raise "it replaces #{name}" if old.constants.key?(name) && !(Members::Autoload === old.constants[name])

          constant_change(mod, name, value, old.constants[name]&.path)
        end
        variables = Members.added(old.variables, new.variables).map do |name, value|
          raise "it replaces #{name}" if old.variables.key?(name)

          variable_change(mod, name, value)
        end
        functions = (old.functions.keys | new.functions.keys).filter_map do |name|
          before, after = old.functions[name], new.functions[name]
          method_change(mod, name, before, after) if before != after
        end
        constants + private_constants(mod, new.constants) + variables + functions
      end

      # Ruby does not list these, so their names come from the source.
      def private_constants(mod, listed)
        @private_names.map(&:to_sym).flat_map do |name|
          next [] if listed.key?(name) || !@files.include?(mod.const_source_location(name, false)&.first)

          [constant_change(mod, name, mod.module_eval(name.to_s), nil), change(show: -> { mod.private_constant(name) })]
        end
      end

      def constant_change(mod, name, value, old_autoload)
        replaces = true
        show = lambda do
          old_autoload = mod.autoload?(name, false)
          next mod.const_set(name, value) unless Members::Autoload === value

          mod.autoload(name, value.path) if (replaces = !mod.const_defined?(name, false))
        end
        hide = lambda do
          mod.send(:remove_const, name) if replaces
          mod.autoload(name, old_autoload) if replaces && old_autoload
        end
        free = -> { Members::Autoload === value || !mod.const_defined?(name, false) || mod.autoload?(name, false) }
        change(possible: -> { !mod.frozen? && free.call }, show: show, hide: hide)
      end

      def variable_change(mod, name, value)
        kind = name.start_with?("@@") ? "class_variable" : "instance_variable"
        change(possible: -> { !mod.frozen? && !mod.send("#{kind}_defined?", name) },
               show: -> { mod.send("#{kind}_set", name, value) }, hide: -> { mod.send("remove_#{kind}", name) })
      end

      def method_change(mod, name, old, new)
        swap = lambda do |present, (visibility, method)|
          mod.remove_method(name) if present
          mod.send(visibility, mod.define_method(name, method)) if method
        end
        current = lambda do
          mod.instance_method(name) if mod.method_defined?(name, false) || mod.private_method_defined?(name, false)
        end
        change(possible: -> { !mod.frozen? && current.call == old&.last },
               show: -> { swap.call(old, new) }, hide: -> { swap.call(new, old) })
      end

      def feature_change(files)
        change(possible: -> { ($LOADED_FEATURES & files).empty? }, show: -> { $LOADED_FEATURES.concat(files) },
               hide: -> { $LOADED_FEATURES.replace($LOADED_FEATURES - files) })
      end

      # A library that asks whether another is there may load differently when it is.
      def absent_constants(source)
        names = source.scan(/defined\?[ (:"']*([A-Z]\w*)/).flatten.uniq.map(&:to_sym)
        absent(names.reject { |name| Object.const_defined?(name) })
      end

      def absent(names) = change(possible: -> { names.none? { |name| Object.const_defined?(name) } })

      def gem_change(spec)
        paths = spec.default_gem? ? [] : spec.full_require_paths
        show = lambda do
          next if Gem.loaded_specs.key?(spec.name)

          Gem.add_to_load_path(*paths) unless paths.empty?
          (Gem.loaded_specs[spec.name] = spec).activated = true
        end
        hide = lambda do
          $LOAD_PATH.replace($LOAD_PATH - paths)
          Gem.instance_variable_set(:@activated_gem_paths, Gem.activated_gem_paths - paths.size)
          Gem.loaded_specs.delete(spec.name).activated = false
        end
        same_version = -> { Gem.loaded_specs.fetch(spec.name, spec).full_name == spec.full_name }
        change(possible: same_version, show: show, hide: hide)
      end

      def globals = global_variables.grep(/\A\$(?!toolcell_)[a-z_]\w+\z/i).select { |name| eval("defined?(#{name})") }

      # A global variable cannot be removed, but its name can be given to one that was never set.
      def global_change(name)
        kept = "$toolcell_#{object_id}_#{name[1..]}"
        eval("alias #{kept} #{name}")
        steps = ["!defined?(#{name})", "alias #{name} #{kept}", "alias #{name} #{kept}_unset"]
        Change.new(*steps.map { |code| eval("-> { #{code} }") })
      end

      def randoms = ObjectSpace.each_object(Random).to_a

      # A seed this long came from the system, not from the library's source.
      def new_seed(random)
        change(show: -> { random.send(:initialize) }) if random.seed.bit_length > 64
      end
    end
  end
end
