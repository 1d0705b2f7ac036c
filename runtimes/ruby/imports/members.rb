# frozen_string_literal: true

module Toolcell
  module Imports
    # What one module holds at one moment. Each part is a Hash by name.
    class Members
      Autoload = Struct.new(:path)
      # Module's own versions, because a class may redefine them.
      REFLECTION = %i[constants public_instance_methods protected_instance_methods private_instance_methods
                      instance_method ancestors name].to_h { |name| [name, Module.instance_method(name)] }

      def self.reflect(mod, name, *arguments) = REFLECTION[name].bind_call(mod, *arguments)

      # The entries of `new` that `old` lacks, or that hold another object there.
      def self.added(old, new)
        raise "it removes #{old.keys - new.keys}" unless (old.keys - new.keys).empty?

        new.reject do |name, value|
          old.key?(name) && (old[name].equal?(value) || (Autoload === value && value == old[name]))
        end
      end

      attr_reader :mod, :constants, :functions, :variables, :ancestors

      def initialize(mod)
        @mod = mod
        @ancestors = Members.reflect(mod, :ancestors)
        @constants = Members.reflect(mod, :constants, false).to_h { |name| [name, constant(name)] }
        @variables = mod.instance_variables.to_h { |name| [name, mod.instance_variable_get(name)] }
        mod.class_variables(false).each { |name| @variables[name] = mod.class_variable_get(name) }
        @functions = {}
        { public: :public_instance_methods, protected: :protected_instance_methods,
          private: :private_instance_methods }.each do |visibility, list|
          Members.reflect(mod, list, false).each do |name|
            @functions[name] = [visibility, Members.reflect(mod, :instance_method, name)]
          end
        end
      end

      def current?
        now = Members.new(@mod)
        now.functions == @functions && (now.constants.keys - @constants.keys).empty?
      end

      private

      def constant(name)
        path = @mod.autoload?(name, false)
        path ? Autoload.new(path) : @mod.const_defined?(name, false) && @mod.const_get(name, false)
      end
    end
  end
end
