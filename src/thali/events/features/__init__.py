"""The feature families of an event model, one in each module. `thali.features` has those that tasks share."""
