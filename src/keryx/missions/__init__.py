"""Missions: graphs of steps. Each step is a task of its own, and its events move the mission on."""
