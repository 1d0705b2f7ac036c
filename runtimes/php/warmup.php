// A sample tool, with no opening tag, which a child calls before its real call arrives.

return function (array $input) {
    return ['x' => [$input, 1.5]];
};
