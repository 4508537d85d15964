"""thali"""
