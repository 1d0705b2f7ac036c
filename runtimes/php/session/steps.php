<?php

/** Runs a session's steps. This file is required outside any function, so their variables are globals. */

declare(strict_types=1);

namespace Toolcell;

require __DIR__ . '/Statement.php';
require __DIR__ . '/Imports.php';
require __DIR__ . '/Declarations.php';
require __DIR__ . '/Stop.php';
require __DIR__ . '/Step.php';
require __DIR__ . '/Trial.php';
require __DIR__ . '/Session.php';

Session::begin(Harness::$request);
while (true) {
    try {
        Session::succeed(require Session::load());
    } catch (\Throwable $__error) {
        Session::fail($__error);
        unset($__error);
    }
    Session::awaitStep();
}
