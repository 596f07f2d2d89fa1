//! Starts daemons, agents and receivers for the tests.
