<?php

/** Prints those names in TOOLCELL_IMPORTS that are installed. The parent makes its own trial of each. */

declare(strict_types=1);

foreach (explode(',', getenv('TOOLCELL_IMPORTS')) as $name) {
    $path = (string) stream_resolve_include_path($name);
    // PHP also looks beside this script.
    $installed = str_ends_with($path, "/$name") && is_file($path) && dirname($path) !== __DIR__;
    fwrite($installed ? STDOUT : STDERR, $installed ? "$name\n" : "$name is not on the include path\n");
}
